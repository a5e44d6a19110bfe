//! The cache on disk.
//!
//! A part's entry is written last and holds the size and time of each file, so a part is either whole or seen to
//! be damaged. Reading takes no lock.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skeg_protocol::{Image, Program, ProgramName, files, sha256};
use skeg_spec::Version;

use crate::draft::Draft;
use crate::{Cached, digest, folder};

/// Changes whenever the layout does, or the way in which a part is made from its source.
const FORMAT: &str = "v1";
/// Long enough for another run's downloads on a slow link.
const LOCK_DEADLINE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Program(Program),
    Image(Image),
}

impl Part {
    pub fn digest(&self) -> &str {
        match self {
            Self::Program(Program { digest, .. }) | Self::Image(Image { digest, .. }) => digest,
        }
    }

    pub fn version(&self) -> Version {
        match self {
            Self::Program(Program { version, .. }) | Self::Image(Image { version, .. }) => *version,
        }
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    size: u64,
    mode: u32,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &fs::Metadata) -> Self {
        Self { size: file.len(), mode: file.mode() & 0o100, modified: (file.mtime(), file.mtime_nsec()) }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    part: Part,
    archive_digest: String,
    stamps: BTreeMap<PathBuf, Stamp>,
}

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    pub fn new(cache: PathBuf) -> Self {
        Self { root: std::path::absolute(&cache).unwrap_or(cache).join(FORMAT) }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    pub fn draft(&self) -> Result<Draft> {
        Draft::inside(&self.path("drafts"))
    }

    /// Held until the file is dropped or its process dies.
    pub async fn lock(&self, name: &str) -> Result<File> {
        let path = self.path(format!("{name}.lock"));
        let file = fs::create_dir_all(&self.root)
            .and_then(|()| File::options().create(true).append(true).open(&path))
            .with_context(|| format!("cannot write in the cache {}", self.root.display()))?;
        let start = Instant::now();
        while start.elapsed() < LOCK_DEADLINE {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(10)).await,
                Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", path.display()))?,
            }
        }
        bail!("waited an hour for another run to let go of {}", path.display())
    }

    fn beside(&self, part: &Part, suffix: &str) -> PathBuf {
        self.path(match part {
            Part::Program(program) => format!("programs/{}{suffix}", program.folder()),
            Part::Image(image) => format!("images/{}{suffix}", image.digest),
        })
    }

    pub fn archive(&self, part: &Part) -> PathBuf {
        self.beside(part, if matches!(part, Part::Program(_)) { ".tar.zst" } else { ".tar" })
    }

    fn stamps(&self, part: &Part) -> Result<BTreeMap<PathBuf, Stamp>> {
        let mut stamps = BTreeMap::from([("archive".into(), Stamp::of(&fs::metadata(self.archive(part))?))]);
        if let Part::Program(_) = part {
            let folder = self.beside(part, "");
            for file in folder::files(&folder)? {
                let stamp = Stamp::of(&fs::symlink_metadata(folder.join(&file))?);
                stamps.insert(file, stamp);
            }
        }
        Ok(stamps)
    }

    fn entry(&self, part: &Part) -> Option<Entry> {
        read::<Entry>(&self.beside(part, ".json")).filter(|entry| entry.part.digest() == part.digest())
    }

    fn intact_entry(&self, part: &Part) -> Option<Entry> {
        self.entry(part).filter(|entry| self.stamps(part).is_ok_and(|stamps| stamps == entry.stamps))
    }

    pub fn is_intact(&self, part: &Part) -> bool {
        self.intact_entry(part).is_some()
    }

    pub fn program(&self, program: &Program) -> Option<Cached> {
        let part = Part::Program(program.clone());
        Some(Cached {
            archive_digest: self.intact_entry(&part)?.archive_digest,
            program: program.clone(),
            folder: self.beside(&part, ""),
            archive: self.archive(&part),
        })
    }

    /// Hashes a part in full. A sound one is stamped afresh, as a copied cache needs; a damaged one is removed.
    pub fn audit(&self, part: &Part) -> Result<()> {
        let Some(entry) = self.entry(part) else { return Ok(()) };
        let files_are_sound = match part {
            Part::Program(program) => folder::digest(&self.beside(part, "")).is_ok_and(|found| found == program.digest),
            Part::Image(_) => true,
        };
        let same_modes = |stamps: BTreeMap<_, Stamp>| {
            stamps.values().map(|stamp| stamp.mode).eq(entry.stamps.values().map(|stamp| stamp.mode))
        };
        let is_sound = files_are_sound
            && self.stamps(part).is_ok_and(same_modes)
            && digest::of_file(&self.archive(part)).is_ok_and(|found| found == entry.archive_digest);
        if is_sound { self.stamp(part, entry.archive_digest) } else { self.remove(part) }
    }

    fn stamp(&self, part: &Part, archive_digest: String) -> Result<()> {
        write(&self.beside(part, ".json"), &Entry { part: part.clone(), archive_digest, stamps: self.stamps(part)? })
    }

    pub fn remove(&self, part: &Part) -> Result<()> {
        // The entry goes last, so that what a kill leaves can still be found.
        for path in [self.beside(part, ""), self.archive(part), self.beside(part, ".json")] {
            if let Ok(found) = fs::symlink_metadata(&path) {
                let removed = if found.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
                removed.with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Stores the folder that `fill` writes. The caller holds the lock for this program.
    pub fn keep_program(
        &self,
        name: ProgramName,
        version: Version,
        fill: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<Program> {
        let draft = self.draft()?;
        let (files, archive) = (draft.path().join("files"), draft.path().join("archive"));
        fill(&files)?;
        // skeg itself is packed while the first `apply` waits.
        let level = if name == ProgramName::Skeg { 1 } else { zstd::DEFAULT_COMPRESSION_LEVEL };
        let (digest, archive_digest) = std::thread::scope(|scope| {
            let digest = scope.spawn(|| folder::digest(&files));
            let archive_digest = folder::pack(&files, &archive, level);
            (digest.join().expect("hashing does not panic"), archive_digest)
        });
        let program = Program { name, version, digest: digest? };
        self.keep(&Part::Program(program.clone()), Some(&files), &archive, archive_digest?)?;
        Ok(program)
    }

    pub fn keep_image(&self, image: &Image, archive: &Path) -> Result<()> {
        self.keep(&Part::Image(image.clone()), None, archive, image.digest.clone())
    }

    pub fn keep(&self, part: &Part, files: Option<&Path>, archive: &Path, archive_digest: String) -> Result<()> {
        if self.is_intact(part) {
            return Ok(());
        }
        self.remove(part)?;
        fs::create_dir_all(folder::parent_of(&self.archive(part))?)?;
        if let Some(files) = files {
            folder::publish(files, &self.beside(part, ""))?;
        }
        File::open(archive)?.sync_all()?;
        fs::rename(archive, self.archive(part))?;
        self.stamp(part, archive_digest)
    }

    /// Every stored build of a program, with its age.
    pub fn builds(&self, name: ProgramName) -> Result<Vec<(Duration, Part)>> {
        let build = |file: fs::DirEntry| {
            file.file_name().to_str()?.strip_prefix(&format!("{name}-"))?.strip_suffix(".json")?;
            let age = file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
            Some((age, read::<Entry>(&file.path())?.part))
        };
        Ok(fs::read_dir(self.path("programs"))?.flatten().filter_map(build).collect())
    }

    /// A place for what was worked out from a file outside the cache.
    pub fn memo(&self, subject: &str, file: &Path) -> Result<Memo> {
        let found = fs::metadata(file).with_context(|| format!("cannot read {}", file.display()))?;
        let name = sha256(std::path::absolute(file)?.as_os_str().as_encoded_bytes());
        let state =
            FileState { inode: found.ino(), changed: (found.ctime(), found.ctime_nsec()), stamp: Stamp::of(&found) };
        Ok(Memo { path: self.path(format!("memos/{subject}-{name:.32}.json")), state })
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct FileState {
    inode: u64,
    /// Unlike the time of modification, `cp -p` cannot put this back.
    changed: (i64, i64),
    stamp: Stamp,
}

/// Holds one value for as long as a file stays as it was.
pub struct Memo {
    path: PathBuf,
    state: FileState,
}

impl Memo {
    pub fn recall<T: DeserializeOwned>(&self) -> Option<T> {
        read::<(FileState, T)>(&self.path).filter(|(state, _)| *state == self.state).map(|(_, value)| value)
    }

    pub fn note<T: Serialize>(&self, value: T) -> Result<T> {
        write(&self.path, &(&self.state, &value))?;
        Ok(value)
    }
}

/// What is missing or cannot be read is simply not cached.
pub fn read<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    files::replace(path, serde_json::to_vec(value)?, files::PUBLIC)
}
