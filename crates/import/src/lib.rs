//! Turns the files of kind, k0sctl, KubeKey, kubeadm and kcli into cluster files.
//!
//! [`source`] reads them into a tree that remembers which values were used, a module of [`tools`] makes a [`draft`] of
//! that, and the draft is checked and written. Every value that did not reach the result is then listed, so nothing is
//! lost by being forgotten. Secrets are marked while reading, and no converter can get at them.

mod draft;
mod notes;
mod settings;
mod source;
mod tools;

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use skeg_spec::foreign::read_file;
use skeg_spec::{Cluster, Invalid, Spec};

pub use notes::{Note, Notes};
use source::Reader;
use tools::Tool;

/// The text of another tool's file.
pub struct File {
    /// What notes and problems call it.
    pub name: String,
    pub text: String,
}

impl File {
    /// Reads a file, or standard input for `-`, in any encoding that a cluster file may have.
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        read_file(path).map(|(name, text)| Self { name, text })
    }
}

#[derive(Default)]
pub struct Options {
    /// Replaces the cluster's name.
    pub name: Option<String>,
    /// kcli's `-P KEY=VALUE`.
    pub parameters: Vec<String>,
    /// What makes the machines of a kcli cluster; `libvirt` if none.
    pub provider: Option<String>,
    /// For the variables in a k0sctl file.
    pub environment: BTreeMap<String, String>,
}

pub struct Imported {
    /// The cluster file, as YAML.
    pub text: String,
    /// Its documents.
    pub documents: Vec<Value>,
    /// What reading it in the current folder gives.
    pub clusters: Vec<Cluster>,
    pub notes: Notes,
}

/// Imports files of one tool, which together describe a cluster or several.
pub fn import(files: &[File], options: &Options) -> Result<Imported, Invalid> {
    let mut reader = Reader::default();
    let (tool, mut drafts) = tools::convert(files, options, &mut reader)?;
    if let Some(name) = &options.name {
        let [draft] = &mut drafts[..] else {
            return Err(source::refusal(files, "there are several clusters, and one name", "import them with no name"));
        };
        draft.rename(name);
    }
    reader.verdict()?;
    let (mut texts, mut documents, mut clusters) = (Vec::new(), Vec::new(), Vec::new());
    for draft in drafts {
        let (text, document, cluster) = draft.finish(&files[0].name)?;
        texts.push(text);
        documents.push(document);
        clusters.push(cluster);
    }
    let text = format!("# Imported from {tool}.\n{}", texts.join("---\n"));
    if clusters.len() > 1 {
        skeg_spec::parse(&text, "the imported file", Path::new("."))?;
    }
    Ok(Imported { text, documents, clusters, notes: reader.notes(tool.to_string()) })
}

/// What kubeadm's ClusterConfiguration, KubeletConfiguration and KubeProxyConfiguration ask for. The spec names no
/// machines, and has the built-in network plug-in unless kube-proxy is off. The files may be the ConfigMaps that hold them.
pub fn kubeadm_spec(files: &[File]) -> Result<(Spec, Notes), Invalid> {
    let mut reader = Reader::default();
    let draft = tools::kubeadm::cluster_wide(&reader.files(files, None)?);
    reader.verdict()?;
    let (_, _, cluster) = draft.finish(&files[0].name)?;
    Ok((cluster.spec, reader.notes(Tool::Kubeadm.to_string())))
}

/// As [`skeg_spec::load`], but a kind file is imported on the way, and then comes with notes.
pub fn load(path: &Path) -> Result<(Vec<Cluster>, Option<Notes>), Invalid> {
    if path != "-" && path.is_dir() {
        return Ok((skeg_spec::load(path)?, None));
    }
    let file = File::read(path)?;
    if tools::is_kind(&file) {
        return import(&[file], &Options::default()).map(|imported| (imported.clusters, Some(imported.notes)));
    }
    Ok((skeg_spec::parse(&file.text, &file.name, path.parent().unwrap_or(path))?, None))
}
