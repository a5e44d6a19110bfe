//! A cluster file in the making, and its way to one that is valid.

mod out;
mod yaml;

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;
use skeg_spec::foreign::{Field, quoted};
use skeg_spec::{API_VERSION, Cluster, Invalid, KIND, Problem};

use crate::source::Node;
pub use out::Out;
use out::Shape;
pub(crate) use out::map;

/// A cluster can do without one of the entries of these fields,
const LISTS_OF_EXTRAS: [&str; 17] = [
    "addons",
    "artifacts",
    "certificateNames",
    "certificates",
    "components",
    "env",
    "featureGates",
    "flags",
    "forward",
    "labels",
    "machine",
    "mirrors",
    "mounts",
    "proxy",
    "registries",
    "taints",
    "upgrade",
];
/// and without these fields.
const EXTRAS: [&str; 4] = ["externalEtcd", "kubeProxy", "mtu", "nodeAddresses"];
/// Fields whose content is the user's, where an empty mapping or a null has a meaning.
const VERBATIM: [&str; 2] = ["config", "values"];
/// Fields that say something by being there.
const CHOICES: [&str; 6] = ["ssh", "libvirt", "hetzner", "aws", "kubevirt", "auditLog"];
/// Leaving one thing out can show a fault in another, but there is no long chain of those.
const MOST_CHECKS: usize = 4;

pub struct Draft {
    name: Out,
    pub spec: Out,
}

impl Draft {
    pub fn named(name: &str) -> Self {
        Self { name: name.into(), spec: Out::default() }
    }

    /// Takes the name in `source`, if there is one.
    pub fn name_after(&mut self, source: &Node) {
        self.name.merge(source.read().map(|given| plain_name(source, given)));
    }

    pub fn rename(&mut self, name: &str) {
        self.name.merge(name);
    }

    /// Its text, its document and its cluster. What `validate` would refuse is left out if the cluster can do without
    /// it, and is otherwise reported at its place in the imported file.
    pub fn finish(self, file: &str) -> Result<(String, Value, Cluster), Invalid> {
        let mut root = map! {"apiVersion": API_VERSION, "kind": KIND, "metadata.name": self.name, "spec": self.spec};
        let mut checks = 0;
        loop {
            tidy(&mut root, "");
            let document = root.json();
            let text = yaml::write(&document);
            let invalid = match skeg_spec::parse(&text, file, Path::new(".")) {
                Ok(mut clusters) => {
                    root.settle();
                    return Ok((text, document, clusters.remove(0)));
                }
                Err(invalid) => invalid,
            };
            checks += 1;
            let problems =
                invalid.problems.into_iter().map(|problem| (problem.field.clone().unwrap_or_default(), problem));
            let mut pruning = Pruning { pending: problems.collect(), has_pruned: false };
            let mut fatal = pruning.visit(&mut root, &Field::default(), checks < MOST_CHECKS);
            if !pruning.has_pruned {
                fatal.extend(pruning.pending.into_values().map(|problem| (problem, None)));
                let mut problems: Vec<_> =
                    fatal.into_iter().map(|(problem, source)| relocated(problem, source, file)).collect();
                problems.sort_by(|one, other| (one.line, &one.message).cmp(&(other.line, &other.message)));
                return Err(Invalid { problems, omitted: invalid.omitted });
            }
        }
    }
}

/// `given` as a DNS label.
pub fn plain_name(source: &Node, given: &str) -> Out {
    let words = given.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    let name = words.collect::<Vec<_>>().join("-").trim_matches('-').to_ascii_lowercase();
    // Other letters have no one spelling in these, and the check of the file says so.
    if name.is_empty() || !given.is_ascii() {
        return Out::of(source, given);
    }
    if name != given {
        source.remark(format!("a name has lower-case letters, digits and `-`, so it is now {}", quoted(&name)));
    }
    Out::of(source, name)
}

/// Removes what is empty.
fn tidy(out: &mut Out, key: &str) {
    let is_empty = match &mut out.shape {
        Shape::Map(entries) if VERBATIM.contains(&key) => entries.values().all(Out::is_nothing),
        Shape::Map(entries) => {
            entries.iter_mut().for_each(|(key, value)| tidy(value, key));
            entries.retain(|_, value| !value.is_nothing());
            entries.is_empty() && !CHOICES.contains(&key)
        }
        Shape::List(items) => {
            items.iter_mut().for_each(|item| tidy(item, ""));
            items.retain(|item| !item.is_nothing());
            items.is_empty()
        }
        _ => false,
    };
    if is_empty {
        out.shape = Shape::Nothing;
    }
}

struct Pruning {
    /// By field.
    pending: HashMap<String, Problem>,
    has_pruned: bool,
}

impl Pruning {
    /// Removes the extras that hold problems, and returns the other problems, each with the nearest source.
    fn visit(&mut self, out: &mut Out, field: &Field, may_prune: bool) -> Vec<(Problem, Option<Node>)> {
        let shown = field.to_string();
        let mut found = Vec::from_iter(self.pending.remove(&shown).map(|problem| (problem, None)));
        let name = shown.rsplit('.').next().unwrap_or_default();
        let children: Vec<_> = match &mut out.shape {
            Shape::Map(entries) if !VERBATIM.contains(&name) => {
                entries.iter_mut().map(|(key, value)| (field.key(key), EXTRAS.contains(&key.as_str()), value)).collect()
            }
            Shape::List(items) => {
                items.iter_mut().enumerate().map(|(index, item)| (field.index(index), false, item)).collect()
            }
            _ => Vec::new(),
        };
        for (field, is_extra, child) in children {
            let problems = self.visit(child, &field, may_prune);
            match problems.first() {
                Some((problem, _)) if may_prune && (is_extra || LISTS_OF_EXTRAS.contains(&name)) => {
                    std::mem::take(child).leave(&format!("{}; {}", problem.message, problem.hint));
                    self.has_pruned = true;
                }
                _ => found.extend(problems),
            }
        }
        for (_, source) in found.iter_mut().filter(|(_, source)| source.is_none()) {
            // A whole section has many sources, and the first is no likelier to be at fault.
            let is_section = field.steps().len() < 3 && out.entries().next().is_some();
            *source = out.origin().filter(|_| !is_section).cloned();
        }
        found
    }
}

fn relocated(problem: Problem, source: Option<Node>, file: &str) -> Problem {
    let hint = match &problem.field {
        Some(field) => format!("this becomes `{field}` of the cluster file: {}", problem.hint),
        None => format!("this is about the cluster file that it becomes: {}", problem.hint),
    };
    match source {
        Some(source) => source.problem(problem.message, hint),
        None => Problem::new(file, problem.message, hint),
    }
}
