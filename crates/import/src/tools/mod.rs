//! Tells whose files these are, and hands them to that tool's converter.

mod k0s;
mod kcli;
mod kind;
pub mod kubeadm;
mod kubekey;

use std::fmt;

use skeg_spec::Invalid;
use skeg_spec::foreign::{self, quoted};

use crate::draft::Draft;
use crate::settings::components::review_proxy_mode;
use crate::source::{Node, Reader, refusal};
use crate::{File, Options};

const KNOWN: &str = "skeg imports the files of kind, k0sctl, KubeKey, kubeadm and kcli";

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    Kind,
    K0sctl,
    KubeKey,
    Kubeadm,
    Kcli,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Kind => "kind",
            Self::Kcli => "kcli",
            Self::K0sctl => "k0sctl",
            Self::KubeKey => "KubeKey",
            Self::Kubeadm => "kubeadm",
        })
    }
}

/// The values of a file's `apiVersion` keys.
fn api_versions(file: &File) -> Vec<String> {
    let Ok(roots) = foreign::documents(&file.text) else {
        // A template is not YAML yet, and its converter can best say so.
        let value = |line: &str| {
            Some(line.strip_prefix("apiVersion:")?.split_whitespace().next()?.trim_matches(['"', '\'']).into())
        };
        return file.text.lines().filter_map(value).collect();
    };
    let version = |root: &foreign::Node| Some(root.entry("apiVersion")?.value.text()?.trim().to_owned());
    roots.iter().filter_map(|root| version(root)).collect()
}

fn tool_of(api_version: &str) -> Option<Tool> {
    match api_version.split('/').next()? {
        "kind.x-k8s.io" | "kind.sigs.k8s.io" => Some(Tool::Kind),
        "k0sctl.k0sproject.io" | "k0s.k0sproject.io" => Some(Tool::K0sctl),
        "kubekey.kubesphere.io" => Some(Tool::KubeKey),
        "kubeadm.k8s.io" => Some(Tool::Kubeadm),
        _ => None,
    }
}

pub fn is_kind(file: &File) -> bool {
    file.text.contains("kind.") && api_versions(file).first().and_then(|version| tool_of(version)) == Some(Tool::Kind)
}

pub fn convert(files: &[File], options: &Options, reader: &mut Reader) -> Result<(Tool, Vec<Draft>), Invalid> {
    let tool = identify(files)?;
    if tool != Tool::Kcli && (!options.parameters.is_empty() || options.provider.is_some()) {
        return Err(refusal(files, format!("this is a file of {tool}"), "`-P` and `--provider` are for kcli's files"));
    }
    let variables = (tool == Tool::K0sctl).then_some(&options.environment);
    // A plan is not YAML until it is filled in.
    let documents = if tool == Tool::Kcli { Vec::new() } else { reader.files(files, variables)? };
    let mut drafts = match tool {
        Tool::Kind => of_kind(&documents, tool, "Cluster").iter().map(kind::convert).collect(),
        Tool::K0sctl => k0s::convert(&documents),
        Tool::KubeKey => kubekey::convert(&documents),
        Tool::Kcli => kcli::convert(files, options, reader)?,
        Tool::Kubeadm => Vec::from_iter(kubeadm::convert(&documents)),
    };
    documents.iter().for_each(leave_stranger);
    if drafts.is_empty() {
        reader.verdict()?;
        return Err(refusal(
            files,
            format!("no document describes a cluster of {tool}"),
            "check `kind`, or give the other files too",
        ));
    }
    drafts.iter_mut().for_each(|draft: &mut Draft| review_proxy_mode(&mut draft.spec));
    Ok((tool, drafts))
}

fn identify(files: &[File]) -> Result<Tool, Invalid> {
    let versions: Vec<_> = files.iter().flat_map(api_versions).collect();
    let mut tools = versions.iter().filter_map(|version| tool_of(version));
    let holds = |text: &str| files.iter().any(|file| file.text.contains(text));
    let (message, hint) = match (tools.next(), versions.first()) {
        (Some(tool), _) => match tools.find(|other| *other != tool) {
            Some(other) => (format!("there are documents of both {tool} and {other}"), "import them apart"),
            None => return Ok(tool),
        },
        (None, Some(version)) if version.starts_with("skeg.dev/") => {
            ("this is a cluster file already".into(), "give it to `skeg apply -f`")
        }
        (None, Some(_)) if holds("kind: ConfigMap") && holds("kubeadm.k8s.io/") => return Ok(Tool::Kubeadm),
        (None, Some(_)) if holds("baseDomain:") && holds("pullSecret") => {
            ("this describes OpenShift, which cannot be a skeg cluster".into(), KNOWN)
        }
        (None, Some(version)) => (format!("{} is not a format that skeg imports", quoted(version)), KNOWN),
        (None, None) if holds("kind: Cluster") => ("it has no `apiVersion`, which says whose file it is".into(), KNOWN),
        (None, None) => return Ok(Tool::Kcli),
    };
    Err(refusal(files, message, hint))
}

/// A document's `kind`, if it is one of Kubernetes' or of `tool`'s.
fn kind_of(document: &Node, tool: Tool) -> Option<String> {
    let version = document.is_map().then(|| document.get("apiVersion"))?;
    let is_ours = version
        .peek()
        .is_some_and(|version| tool_of(version.trim()) == Some(tool) || version.contains(".config.k8s.io/"));
    is_ours.then(|| document.get("kind").peek().map(|kind| kind.trim().to_owned()))?
}

/// The documents of one kind.
fn of_kind(documents: &[Node], tool: Tool, kind: &str) -> Vec<Node> {
    let found =
        documents.iter().filter(|document| kind_of(document, tool).is_some_and(|its| its.eq_ignore_ascii_case(kind)));
    found.inspect(|document| ["apiVersion", "kind"].iter().for_each(|key| document.get(key).take())).cloned().collect()
}

/// Gives a document that nothing has read a reason that says what it is.
fn leave_stranger(document: &Node) {
    if document.is_map() && !document.get("kind").is_used() {
        let kind = quoted(document.get("kind").peek().unwrap_or_default());
        document.leave(format!(
            "this document, of kind {kind}, is no setting of the cluster; an add-on's `manifests` can hold objects"
        ));
    }
}
