//! Writes and reads a bundle's file, as a stream.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use skeg_protocol::files::{PRIVATE, PUBLIC};
use skeg_protocol::format::parse_versioned;
use zstd::stream::raw::CParameter;

use super::{BadBundle, Bundle, Contents, Entry, FORMAT};
use crate::digest::{self, BUFFER};
use crate::{Draft, folder};

const CONTENTS: &str = "bundle.json";
const LARGEST_CONTENTS: u64 = 4 << 20;
/// These two bound the memory of compression, and the window that of reading.
const WORKERS: u32 = 2;
const JOB_BYTES: u32 = 2 << 20;
const LARGEST_WINDOW_LOG: u32 = 25;

type Archive = tar::Archive<zstd::Decoder<'static, BufReader<File>>>;

/// Where an entry's bytes go while they are checked.
pub(super) trait Receiver {
    /// `None` if they are not wanted.
    fn begin(&mut self, _: &Entry) -> Result<Option<File>> {
        Ok(None)
    }

    /// Called only for what has the right digest.
    fn finish(&mut self, _: &Entry, _: File) -> Result<()> {
        Ok(())
    }
}

impl Receiver for () {}

pub(super) fn check_path(path: &str) -> Result<()> {
    let is_inside = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    ensure!(is_inside, "its entry {path:?} would land outside its folder");
    Ok(())
}

impl Bundle {
    /// Reads the list of contents, and nothing after it.
    pub fn list(path: &Path) -> Result<Self> {
        let contents = open(path).and_then(|mut archive| read_contents(&mut archive.entries()?.raw(true)));
        Ok(Self { path: path.into(), contents: contents.map_err(|error| unusable(path, error))? })
    }

    /// Reads all of it, and checks every entry against its digest.
    pub fn verify(path: &Path) -> Result<Self> {
        Self::read(path, &mut ())
    }

    pub(super) fn read(path: &Path, receiver: &mut impl Receiver) -> Result<Self> {
        let mut read = || {
            let mut archive = open(path)?;
            // Raw, since the library would read a long name of any size into memory.
            let mut entries = archive.entries()?.raw(true);
            let contents = read_contents(&mut entries)?;
            let mut unseen = contents.entries.clone();
            for entry in entries {
                receive(entry.map_err(damage)?, &mut unseen, receiver)?;
            }
            // Only the end of the stream shows whether it is whole.
            io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damage)?;
            ensure!(unseen.is_empty(), "it is damaged: it lacks {:?}", Vec::from_iter(unseen.keys()));
            Ok(contents)
        };
        Ok(Self { path: path.into(), contents: read().map_err(|error| unusable(path, error))? })
    }

    /// The file appears whole or not at all. It is private, since manifests may hold Secrets.
    pub(super) fn write(&self, sources: &BTreeMap<String, PathBuf>, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let parent = folder::parent_of(&self.path)?;
        let draft = Draft::inside(&parent)?;
        let path = draft.path().join("bundle");
        let file = File::options().write(true).create_new(true).mode(PRIVATE).open(&path)?;
        let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
        encoder.include_checksum(true)?;
        encoder.multithread(WORKERS)?;
        encoder.set_parameter(CParameter::JobSize(JOB_BYTES))?;
        let mut tar = tar::Builder::new(BufWriter::with_capacity(BUFFER, encoder));
        let contents = serde_json::to_vec_pretty(&self.contents)?;
        ensure!(contents.len() as u64 <= LARGEST_CONTENTS, "its list of contents is too long");
        tar.append_data(&mut folder::header(contents.len() as u64, PUBLIC), CONTENTS, &contents[..])?;
        for (name, source) in sources {
            let mode = if name.starts_with("bin/") { folder::EXECUTABLE } else { PUBLIC };
            folder::append(&mut tar, name.as_ref(), source, mode)?;
        }
        tar.into_inner()?.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?.sync_all()?;
        check()?;
        fs::rename(path, &self.path)?;
        Ok(File::open(parent)?.sync_all()?)
    }
}

fn open(path: &Path) -> Result<Archive> {
    let mut decoder = zstd::Decoder::with_buffer(BufReader::with_capacity(BUFFER, File::open(path)?))?;
    decoder.window_log_max(LARGEST_WINDOW_LOG)?;
    Ok(tar::Archive::new(decoder))
}

/// A full disk is no fault of the bundle's.
#[derive(Debug, thiserror::Error)]
#[error("cannot write in the cache")]
struct NotKept;

fn unusable(path: &Path, error: anyhow::Error) -> anyhow::Error {
    match error.is::<NotKept>() {
        true => error.context(format!("cannot unpack the bundle {}", path.display())),
        false => BadBundle(format!("cannot use the bundle {}: {error:#}", path.display())).into(),
    }
}

/// The library's complaint may quote the file's bytes.
fn damage(error: io::Error) -> anyhow::Error {
    anyhow::anyhow!("it is damaged: {}", error.to_string().escape_default())
}

fn read_contents(entries: &mut tar::Entries<impl Read>) -> Result<Contents> {
    let first = entries.next().and_then(Result::ok).context("it is not a bundle, or its start is damaged")?;
    let name = String::from_utf8_lossy(&first.path_bytes()).into_owned();
    check_path(&name)?;
    ensure!(name == CONTENTS, "it is not a bundle: it does not begin with {CONTENTS}");
    ensure!(first.size() <= LARGEST_CONTENTS, "its {CONTENTS} is larger than {} MiB", LARGEST_CONTENTS >> 20);
    let text = io::read_to_string(first).map_err(damage)?;

    let contents: Contents =
        parse_versioned(text.as_bytes(), FORMAT).with_context(|| format!("cannot read its {CONTENTS}"))?;
    contents.check().map(|()| contents)
}

fn receive(
    mut entry: tar::Entry<impl Read>,
    unseen: &mut BTreeMap<String, Entry>,
    receiver: &mut impl Receiver,
) -> Result<()> {
    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    check_path(&name)?;
    ensure!(entry.header().entry_type().is_file(), "its entry {name:?} is not a plain file");
    let listed = unseen.remove(&name).with_context(|| format!("its entry {name:?} is not listed, or comes twice"))?;
    ensure!(entry.size() == listed.size, "it is damaged: {name:?} does not have the listed size");
    let mut copy = receiver.begin(&listed).context(NotKept)?;
    let digest = digest::of_chunks(|chunk| {
        (&mut entry).take(chunk.capacity() as u64).read_to_end(chunk).map_err(damage)?;
        copy.iter_mut().try_for_each(|file| file.write_all(chunk)).context(NotKept)
    })?;
    ensure!(digest == listed.digest, "it is damaged: {name:?} does not have the listed digest");
    copy.map_or(Ok(()), |file| receiver.finish(&listed, file).context(NotKept))
}
