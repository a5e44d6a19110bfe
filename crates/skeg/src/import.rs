//! `skeg import`, and kind files wherever a cluster file goes.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use skeg_import::{File, Notes, Options};
use skeg_spec::{Cluster, Invalid, VersionRequest, refuse};

use crate::arguments::Output;
use crate::show;

#[derive(Args)]
pub struct Import {
    /// The files that describe the cluster together, or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The cluster's name [default: the file's, or its tool's default]
    #[arg(long)]
    name: Option<String>,
    /// For kcli: a parameter that wins over those of the files
    #[arg(short = 'P', long = "param", value_name = "KEY=VALUE")]
    parameters: Vec<String>,
    /// For kcli: what makes the machines [default: libvirt]
    #[arg(long, value_parser = ["libvirt", "kubevirt", "hetzner", "aws", "local"])]
    provider: Option<String>,
}

impl Import {
    pub fn run(self, output: Output) -> Result<()> {
        let files = self.files.iter().map(|path| File::read(path)).collect::<Result<Vec<_>, _>>();
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let options = Options {
            name: self.name,
            parameters: self.parameters,
            provider: self.provider,
            environment: variables.collect(),
        };
        let imported = files.and_then(|files| skeg_import::import(&files, &options));
        let mut imported = with_problems(output, imported)?;
        if output == Output::Json {
            // `status` is the one place in a cluster file that may hold anything.
            imported.documents[0]["status"] = serde_json::json!({"import": imported.notes});
            imported.documents.iter().try_for_each(show::json)?;
        } else {
            show::print(&imported.text)?;
        }
        say(&imported.notes);
        Ok(())
    }
}

/// The clusters of a cluster file, a folder of them, or a kind file.
pub fn load(path: &Path) -> Result<Vec<Cluster>, Invalid> {
    let (clusters, notes) = skeg_import::load(path)?;
    notes.iter().for_each(say);
    Ok(clusters)
}

pub fn load_one(path: &Path, needed_by: &str) -> Result<Cluster> {
    let Ok([cluster]) = <[_; 1]>::try_from(load(path)?) else {
        refuse!("{needed_by} needs a file with exactly one cluster");
    };
    Ok(cluster)
}

/// The cluster of the file that `up` was given, if any. No name looks like a file's, so one may stand in its place.
pub fn for_up(
    name: Option<&str>,
    file: Option<PathBuf>,
    version: Option<VersionRequest>,
    is_sized: bool,
) -> Result<Option<Cluster>> {
    let (name, file) = match (name, file) {
        (name, Some(file)) => (name, file),
        (Some(path), None)
            if path == "-"
                || path.contains('/')
                || [".yaml", ".yml", ".json"].iter().any(|end| path.ends_with(end)) =>
        {
            (None, path.into())
        }
        _ => return Ok(None),
    };
    if is_sized {
        refuse!("the file says how many nodes there are; leave out `--control-planes` and `--workers`");
    }
    let mut cluster = load_one(&file, "`up`")?;
    cluster.metadata.name = name.map_or(cluster.metadata.name, String::from);
    cluster.spec.version = version.or(cluster.spec.version);
    cluster.check()?;
    Ok(Some(cluster))
}

/// For a command whose data is what it finds wrong with a file.
pub fn with_problems<T>(output: Output, outcome: Result<T, Invalid>) -> Result<T> {
    if let Err(invalid) = &outcome {
        show::data(output, invalid, |_| String::new())?;
    }
    Ok(outcome?)
}

fn say(notes: &Notes) {
    Some(notes.to_string()).iter().filter(|text| !text.is_empty()).for_each(|text| show::say(text.trim_end()));
}
