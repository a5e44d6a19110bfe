//! The cluster file, through the crate's public functions.

mod addons;
mod documents;
mod hosted;
mod hypervisors;
mod problems;
mod reading;
mod registries;
mod rules;

use std::path::Path;

use skeg_spec::{Cluster, Invalid};

/// Sets every field that the `ssh` provider allows beside an external etcd.
const FULL: &str = include_str!("full.yaml");

fn parse(text: &str) -> Result<Vec<Cluster>, Invalid> {
    skeg_spec::parse(text, "cluster.yaml", Path::new("/srv/clusters"))
}

#[track_caller]
fn valid(text: &str) -> Cluster {
    parse(text).unwrap_or_else(|invalid| panic!("{text}\n{invalid}")).remove(0)
}

/// A file whose `spec` has these entries, in flow style.
fn with_spec(entries: &str) -> String {
    format!("apiVersion: skeg.dev/v1alpha1\nkind: Cluster\nmetadata: {{name: demo}}\nspec: {{{entries}}}\n")
}

/// Each problem as `field: message (hint)`.
fn problems(text: &str) -> Vec<String> {
    let problems = parse(text).err().unwrap_or_default().problems.into_iter();
    problems
        .map(|problem| format!("{}: {} ({})", problem.field.unwrap_or_default(), problem.message, problem.hint))
        .collect()
}

/// Each file has exactly one problem, which holds the text beside it.
#[track_caller]
fn assert_each_refused<'a>(cases: impl IntoIterator<Item = (String, &'a str)>) {
    let misses = cases.into_iter().filter_map(|(text, wanted)| {
        let found = problems(&text);
        (found.len() != 1 || !found[0].contains(wanted))
            .then(|| format!("{text:.400}\nwanted: {wanted}\nfound: {found:#?}"))
    });
    let misses: Vec<_> = misses.collect();
    assert!(misses.is_empty(), "{}", misses.join("\n\n"));
}
