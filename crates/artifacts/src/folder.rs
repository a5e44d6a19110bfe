//! A program's folder: its digest, and the archive in which it travels.
//!
//! A folder holds plain files alone, and a file's path decides its mode, so paths and contents say everything.

use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::digest::{self, BUFFER, Hashing};
use crate::draft::Draft;

pub const EXECUTABLE: u32 = 0o755;

fn mode(file: &Path) -> u32 {
    if file.starts_with("share") { skeg_protocol::files::PUBLIC } else { EXECUTABLE }
}

/// The files below `folder`, relative to it and sorted.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let (mut found, mut unread) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(relative) = unread.pop() {
        for entry in fs::read_dir(folder.join(&relative))? {
            let entry = entry?;
            let list = if entry.file_type()?.is_dir() { &mut unread } else { &mut found };
            list.push(relative.join(entry.file_name()));
        }
    }
    found.sort();
    Ok(found)
}

/// The SHA-256 of what `sha256sum` prints for the folder's files.
pub fn digest(folder: &Path) -> Result<String> {
    let line = |file: &PathBuf| Ok(format!("{}  {}\n", digest::of_file(&folder.join(file))?, file.display()));
    Ok(skeg_protocol::sha256(files(folder)?.iter().map(line).collect::<Result<String>>()?))
}

/// Writes one file of a folder that is being made.
pub fn add(folder: &Path, file: impl AsRef<Path>, mut content: impl Read) -> Result<()> {
    let path = folder.join(&file);
    let mut write = || -> Result<()> {
        fs::create_dir_all(path.parent().context("not a file")?)?;
        let mut writer = BufWriter::with_capacity(BUFFER, File::create_new(&path)?);
        io::copy(&mut content, &mut writer)?;
        Ok(writer.flush()?)
    };
    write().with_context(|| format!("cannot write {}", file.as_ref().display()))
}

pub fn add_copy(folder: &Path, file: impl AsRef<Path>, source: &Path) -> Result<()> {
    add(folder, file, File::open(source).with_context(|| format!("cannot read {}", source.display()))?)
}

/// Sets the modes of a finished folder, and moves it to `destination` once it is on disk.
pub fn publish(folder: &Path, destination: &Path) -> Result<()> {
    let settle = |path: &Path, mode| {
        let file = File::open(folder.join(path))?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.sync_all()
    };
    let files = files(folder)?;
    let mut parents: Vec<_> = files.iter().flat_map(|file| file.ancestors().skip(1)).collect();
    parents.sort();
    parents.dedup();
    files.iter().try_for_each(|file| settle(file, mode(file)))?;
    parents.iter().try_for_each(|parent| settle(parent, EXECUTABLE))?;
    match fs::rename(folder, destination) {
        // Folders are named by their content, so whoever came first has done the same.
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
        moved => moved.with_context(|| format!("cannot make {}", destination.display()))?,
    }
    Ok(File::open(parent_of(destination)?)?.sync_all()?)
}

pub fn parent_of(path: &Path) -> Result<PathBuf> {
    Ok(std::path::absolute(path)?.parent().context("the root has no parent")?.to_owned())
}

/// A tar header that says nothing of when, where or by whom it was made.
pub fn header(size: u64, mode: u32) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_size(size);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

pub fn append(archive: &mut tar::Builder<impl Write>, path: &Path, source: &Path, mode: u32) -> Result<()> {
    let mut write = || -> io::Result<()> {
        let file = File::open(source)?;
        archive.append_data(&mut header(file.metadata()?.len(), mode), path, BufReader::with_capacity(BUFFER, file))
    };
    write().with_context(|| format!("cannot pack {}", source.display()))
}

/// Writes a tar archive through `fill`, and answers its digest.
pub fn write_tar(path: &Path, fill: impl FnOnce(&mut tar::Builder<Hashing<File>>) -> Result<()>) -> Result<String> {
    let file = File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
    let mut archive = tar::Builder::new(Hashing::new(file));
    fill(&mut archive)?;
    Ok(archive.into_inner()?.finish().0)
}

/// Writes the folder's archive, and answers the archive's digest.
pub fn pack(folder: &Path, archive: &Path, level: i32) -> Result<String> {
    let encoder = zstd::Encoder::new(Hashing::new(File::create(archive)?), level)?;
    let mut tar = tar::Builder::new(encoder);
    for file in files(folder)? {
        append(&mut tar, &file, &folder.join(&file), mode(&file))?;
    }
    Ok(tar.into_inner()?.finish()?.finish().0)
}

/// Makes the folder `destination` from a program's archive.
///
/// The folder appears whole, on disk, and only if the archive has this digest. One that is already there is kept.
pub fn unpack(archive: impl Read, archive_digest: &str, destination: &Path) -> Result<()> {
    let work = || -> Result<()> {
        let draft = Draft::inside(&parent_of(destination)?)?;
        let folder = draft.path().join("files");
        let mut archive = Hashing::new(archive);
        extract(&mut archive, &folder)?;
        io::copy(&mut archive, &mut io::sink())?;
        let (found, _) = archive.finish();
        ensure!(found == archive_digest, "the archive has digest {found}, not {archive_digest}");
        publish(&folder, destination)
    };
    work().with_context(|| format!("cannot unpack {}", destination.display()))
}

/// Like [`unpack`], from a loose copy of the folder. Answers false, and makes nothing, if that has another digest.
pub fn adopt(source: &Path, wanted: &str, destination: &Path) -> Result<bool> {
    let draft = Draft::inside(&parent_of(destination)?)?;
    let folder = draft.path().join("files");
    files(source)?.iter().try_for_each(|file| add_copy(&folder, file, &source.join(file)))?;
    let is_wanted = digest(&folder)? == wanted;
    if is_wanted {
        publish(&folder, destination)?;
    }
    Ok(is_wanted)
}

pub fn extract(archive: impl Read, folder: &Path) -> Result<()> {
    for entry in tar::Archive::new(zstd::Decoder::new(archive)?).entries()? {
        let entry = entry?;
        let path = entry.path()?.into_owned();
        let inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(inside && entry.header().entry_type().is_file(), "{path:?} is not a plain file inside the folder");
        add(folder, path, entry)?;
    }
    Ok(())
}
