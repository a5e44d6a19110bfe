//! Small file operations whose errors name the path.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use skeg_protocol::files::{self, DRAFT_PREFIX};
use skeg_protocol::format;
use tempfile::TempPath;

/// What should be at a path.
#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    File { content: skeg_pki::Secret, mode: u32 },
    Link(PathBuf),
}

impl Entry {
    pub fn public(content: impl Into<String>) -> Self {
        Self::File { content: content.into().into(), mode: files::PUBLIC }
    }

    pub fn private(content: impl Into<String>) -> Self {
        Self::File { content: content.into().into(), mode: files::PRIVATE }
    }

    pub fn is_at(&self, path: &Path) -> bool {
        match self {
            Self::Link(target) => fs::read_link(path).is_ok_and(|found| found == *target),
            Self::File { content, mode } => {
                let fits = |found: fs::Metadata| {
                    found.is_file()
                        && found.permissions().mode() & 0o7777 == *mode
                        && found.len() == content.expose().len() as u64
                };
                path.symlink_metadata().is_ok_and(fits)
                    && fs::read(path).is_ok_and(|found| found == content.expose().as_bytes())
            }
        }
    }

    fn draft(&self, folder: &Path) -> io::Result<TempPath> {
        fs::create_dir_all(folder)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(DRAFT_PREFIX);
        match self {
            Self::Link(target) => Ok(builder.make_in(folder, |path| symlink(target, path))?.into_temp_path()),
            Self::File { content, mode } => {
                let mut draft = builder.tempfile_in(folder)?;
                draft.write_all(content.expose().as_bytes())?;
                draft.as_file().set_permissions(Permissions::from_mode(*mode))?;
                draft.as_file().sync_all()?;
                Ok(draft.into_temp_path())
            }
        }
    }
}

/// Puts in place whichever entries are not there yet, each atomically, and returns once all are on disk.
///
/// They are flushed side by side, which lets the file system commit them together.
pub fn put(entries: &[(PathBuf, Entry)]) -> Result<()> {
    /// Keeps a certificate with its own key when two services bring the same pair.
    static RENAMING: Mutex<()> = Mutex::new(());

    let failure = |path: &Path| format!("cannot write {}", path.display());
    let missing: Vec<_> = entries.iter().filter(|(path, entry)| !entry.is_at(path)).collect();
    let drafts = side_by_side(&missing, |(path, entry)| entry.draft(folder_of(path)).with_context(|| failure(path)))?;
    let renaming = RENAMING.lock().unwrap();
    for ((path, _), draft) in missing.iter().zip(drafts) {
        draft.persist(path).map_err(|failed| failed.error).with_context(|| failure(path))?;
    }
    drop(renaming);
    let folders: BTreeSet<_> = missing.iter().map(|(path, _)| folder_of(path)).collect();
    side_by_side(&Vec::from_iter(folders), |folder| flush(folder)).map(drop)
}

fn side_by_side<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| work(item))).collect();
        threads.into_iter().map(|thread| thread.join().expect("the work does not panic")).collect()
    })
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub fn flush(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    File::open(path).and_then(|file| file.sync_all()).with_context(|| format!("cannot flush {}", path.display()))
}

pub fn make_folder(path: impl AsRef<Path>) -> Result<()> {
    fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.as_ref().display()))
}

/// Whether anything is at `path`, a dangling link included.
pub fn exists(path: impl AsRef<Path>) -> bool {
    path.as_ref().symlink_metadata().is_ok()
}

pub fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn read(path: impl AsRef<Path>) -> Result<Option<String>> {
    unless_missing(fs::read_to_string(&path)).with_context(|| format!("cannot read {}", path.as_ref().display()))
}

/// The trimmed text of a file that not every system has, or nothing.
pub fn peek(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).trim().to_owned()
}

pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<Option<T>> {
    read_with(path.as_ref(), format::parse)
}

/// Refuses a format beyond `newest`.
pub fn read_versioned<T: DeserializeOwned>(path: impl AsRef<Path>, newest: u32) -> Result<Option<T>> {
    read_with(path.as_ref(), |json| format::parse_versioned(json, newest))
}

fn read_with<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<Option<T>> {
    let parsed = read(path)?.map(|text| parse(text.as_bytes())).transpose();
    parsed.with_context(|| format!("cannot read {}", path.display()))
}

pub fn write_json(path: impl AsRef<Path>, value: &impl Serialize) -> Result<()> {
    put(&[(path.as_ref().into(), Entry::private(serde_json::to_string_pretty(value)?))])
}

/// Removes a file or link, if it is there.
pub fn remove(path: impl AsRef<Path>) -> Result<()> {
    let removal = unless_missing(fs::remove_file(&path));
    removal.map(drop).with_context(|| format!("cannot remove {}", path.as_ref().display()))
}

/// Removes what a write that was cut off has left in a folder.
pub fn remove_drafts(folder: &Path) -> Result<()> {
    names(folder).iter().filter(|name| name.starts_with(DRAFT_PREFIX)).try_for_each(|name| remove(folder.join(name)))
}

/// The names in a folder, in order. A missing folder has none.
pub fn names(folder: impl AsRef<Path>) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

/// Refuses text that could not be part of a file's name.
pub fn check_name(name: &str) -> Result<()> {
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte));
    anyhow::ensure!(
        plain && (1..=128).contains(&name.len()) && !name.starts_with('.'),
        "{name:?} cannot name a file: use up to 128 letters, digits, dots and dashes"
    );
    Ok(())
}
