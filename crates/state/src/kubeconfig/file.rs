//! The files of `KUBECONFIG`, and changing them safely.

use std::collections::BTreeSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use skeg_protocol::files::{self, PRIVATE};

use super::lock::Locks;
use super::yaml::{Document, Node};
use crate::disk::found;
use crate::variable;

const LARGEST_FILE: u64 = 64 << 20;
const MOST_LINKS: usize = 40;
const CURRENT_CONTEXT: &str = "current-context";

/// The key of a list of entries, and the key of each entry's fields.
#[derive(Clone, Copy)]
pub struct Kind {
    pub list: &'static str,
    pub body: &'static str,
}

pub const CLUSTER: Kind = Kind { list: "clusters", body: "cluster" };
pub const USER: Kind = Kind { list: "users", body: "user" };
pub const CONTEXT: Kind = Kind { list: "contexts", body: "context" };
pub const KINDS: [Kind; 3] = [CLUSTER, USER, CONTEXT];

pub struct File {
    pub path: PathBuf,
    /// Where its links lead.
    target: PathBuf,
    metadata: Option<Metadata>,
    document: Document,
    original: Node,
}

/// At least one file, in kubectl's order.
pub fn read_all() -> Result<Vec<File>> {
    let mut paths: Vec<_> = std::env::split_paths(&variable("KUBECONFIG").unwrap_or_default()).collect();
    paths.retain(|path| !path.as_os_str().is_empty());
    if paths.is_empty() {
        paths.push(std::env::home_dir().context("set HOME or KUBECONFIG")?.join(".kube/config"));
    }
    let read = |path: &PathBuf| File::read(path).with_context(|| format!("cannot read kubeconfig {}", path.display()));
    let (mut files, mut seen) = (paths.iter().map(read).collect::<Result<Vec<_>>>()?, BTreeSet::new());
    files.retain(|file| seen.insert(file.target.clone()));
    Ok(files)
}

/// Tries `change` without a lock, and only if it changes something, again with those files locked.
/// Also returns whether anything was written.
pub fn edit<T>(change: impl Fn(&mut [File]) -> Result<T>) -> Result<(T, bool)> {
    let (mut locked, mut locks) = (BTreeSet::new(), None);
    loop {
        let mut files = read_all()?;
        let result = change(&mut files)?;
        files.retain(File::needs_saving);
        let needed: BTreeSet<_> = files.iter().flat_map(|file| [file.path.clone(), file.target.clone()]).collect();
        if needed.is_subset(&locked) {
            for file in &files {
                file.save().with_context(|| format!("cannot change kubeconfig {}", file.path.display()))?;
            }
            return Ok((result, !files.is_empty()));
        }
        locked.extend(needed);
        drop(locks);
        locks = Some(Locks::take(&locked)?);
    }
}

impl File {
    fn read(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let metadata = found(path.metadata(), &path)?;
        let text = match &metadata {
            Some(metadata) if !is_device(metadata) => {
                ensure!(metadata.is_file(), "it is not a regular file");
                ensure!(metadata.len() <= LARGEST_FILE, "it is larger than {} MiB", LARGEST_FILE >> 20);
                skeg_spec::read_text_within(fs::File::open(&path)?, LARGEST_FILE)?
            }
            _ => String::new(),
        };
        let document = Document::parse(&text)?;
        check_shape(&document.root.to_json())?;
        Ok(Self { target: resolve(&path)?, path, metadata, original: document.root.clone(), document })
    }

    pub fn exists(&self) -> bool {
        self.metadata.is_some()
    }

    pub fn current_context(&self) -> Option<String> {
        self.document.root.get(CURRENT_CONTEXT)?.text().filter(|name| !name.is_empty()).map(String::from)
    }

    pub fn set_current_context(&mut self, name: &str) {
        self.document.root.set(CURRENT_CONTEXT, &name.into());
    }

    /// The fields of an entry.
    pub fn entry(&self, kind: Kind, name: &str) -> Option<Value> {
        let entry = self.document.root.get(kind.list)?.items().iter().find(|entry| is_named(entry, name))?;
        Some(entry.get(kind.body).map_or(Value::Null, Node::to_json))
    }

    /// Any other field of the entry stays.
    pub fn set_entry(&mut self, kind: Kind, name: &str, fields: &Map<String, Value>, unwanted: &[&str]) {
        let root = &mut self.document.root;
        if root.to_json().is_null() {
            root.set("apiVersion", &"v1".into());
            root.set("kind", &"Config".into());
        }
        let entries = root.field(kind.list).items_mut();
        let position = entries.iter().position(|entry| is_named(entry, name)).unwrap_or_else(|| {
            entries.push(Node::default());
            entries.len() - 1
        });
        entries[position].set("name", &name.into());
        let body = entries[position].field(kind.body);
        fields.iter().for_each(|(key, value)| body.set(key, value));
        unwanted.iter().for_each(|key| body.remove(key));
    }

    pub fn remove_entry(&mut self, kind: Kind, name: &str) {
        if self.entry(kind, name).is_some() {
            self.document.root.field(kind.list).items_mut().retain(|entry| !is_named(entry, name));
        }
    }

    fn needs_saving(&self) -> bool {
        self.document.root != self.original && !self.metadata.as_ref().is_some_and(is_device)
    }

    fn save(&self) -> Result<()> {
        files::replace(&self.target, self.document.render()?, PRIVATE)?;
        // Under sudo, the file must remain its user's.
        if let Some(old) = &self.metadata
            && rustix::process::geteuid().is_root()
        {
            chown(&self.target, Some(old.uid()), Some(old.gid()))?;
        }
        Ok(())
    }
}

/// `KUBECONFIG=/dev/null` is the usual way to ask for no kubeconfig.
fn is_device(metadata: &Metadata) -> bool {
    metadata.file_type().is_char_device()
}

fn is_named(entry: &Node, name: &str) -> bool {
    entry.get("name").and_then(Node::text) == Some(name)
}

fn check_shape(config: &Value) -> Result<()> {
    let is_mapping = |value: &Value| value.is_object() || value.is_null();
    ensure!(is_mapping(config), "it is not a mapping");
    ensure!(config["kind"].as_str().is_none_or(|kind| ["", "Config"].contains(&kind)), "its kind is not Config");
    for Kind { list, body } in KINDS {
        let is_entry = |entry: &Value| is_mapping(entry) && is_mapping(&entry[body]);
        let valid = config[list].as_array().map_or(config[list].is_null(), |entries| entries.iter().all(is_entry));
        ensure!(valid, "`{list}` is not a list of entries");
    }
    Ok(())
}

/// Follows links, even to a file that does not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        match fs::read_link(&path) {
            Ok(target) => path.set_file_name(target),
            Err(_) => return Ok(path.canonicalize().unwrap_or(path)),
        }
    }
    bail!("too many symbolic links")
}
