//! Importing image archives into containerd.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use skeg_protocol::{Body, NODE_FORMAT, Probe, paths};
use tokio_util::io::SyncIoBridge;

use crate::layout::{IMAGE_MARKS, STATE};
use crate::{blocking, command, disk, eventually, probe};

const CONTAINERD_DEADLINE: Duration = Duration::from_secs(120);
const IMPORT_DEADLINE: Duration = Duration::from_secs(3600);
const CTR: [&str; 5] = ["--address", paths::CONTAINERD_SOCKET, "--namespace", "k8s.io", "images"];
/// The kubelet never collects an image with this label.
const PINNED: &str = "io.cri-containerd.pinned=pinned";

/// What came of one archive.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    format: u32,
    /// The digest of each image's manifest, by the image's name.
    images: BTreeMap<String, String>,
}

/// The digests of the archives whose images are all still there.
pub fn held() -> BTreeSet<String> {
    marks()
        .filter(|(_, mark)| mark.images.values().all(|manifest| blob(manifest).exists()))
        .map(|(name, _)| name)
        .collect()
}

fn marks() -> impl Iterator<Item = (String, Mark)> {
    let read = |name: String| {
        Some((name.clone(), disk::read_versioned(Path::new(IMAGE_MARKS).join(name), NODE_FORMAT).ok()??))
    };
    disk::names(IMAGE_MARKS).into_iter().filter(|name| !name.starts_with('.')).filter_map(read)
}

fn blob(digest: &str) -> PathBuf {
    Path::new(paths::CONTAINERD_DATA).join("io.containerd.content.v1.content/blobs").join(digest.replace(':', "/"))
}

pub async fn import(digest: String, body: Body) -> Result<Vec<String>> {
    disk::check_name(&digest)?;
    // An unread body holds up every other call, the one that starts containerd included.
    let body = SyncIoBridge::new(body);
    let archive = blocking(|| spool(body, STATE.as_ref()).context("cannot receive the image archive")).await?;
    let socket = Probe::UnixSocket(paths::CONTAINERD_SOCKET.into());
    let answers = eventually(CONTAINERD_DEADLINE, || async { probe::check(&socket, probe::PATIENT).await.is_ok() });
    ensure!(answers.await, "containerd did not answer within {CONTAINERD_DEADLINE:?}");

    // With `--local`, containerd 1.7 and 2 report alike.
    let mut import = command::new("ctr", CTR.iter().chain(&["import", "--local", "-"]));
    import.stdin(archive);
    let images = unpacked(&command::finish(import, IMPORT_DEADLINE).await?);
    ensure!(!images.is_empty(), "the archive names no image; save the image by its name, not by its ID");
    let names: Vec<_> = images.keys().cloned().collect();
    let pin = |name| command::run("ctr", [&CTR[..], &["label", name, PINNED]].concat());
    try_join_all(names.iter().map(String::as_str).map(pin)).await?;
    blocking(move || mark(&digest, images)).await?;
    Ok(names)
}

/// Copies an archive, decompressed, to a file with no name.
fn spool(body: impl Read, folder: &Path) -> Result<File> {
    let mut plain = skeg_artifacts::decompressed(body)?;
    disk::make_folder(folder)?;
    let mut writer = io::BufWriter::with_capacity(256 << 10, tempfile::tempfile_in(folder)?);
    io::copy(&mut plain, &mut writer)?;
    let mut file = writer.into_inner()?;
    file.rewind()?;
    Ok(file)
}

/// Reads lines such as `unpacking example.com/app:1 (sha256:0a1b)...done`.
fn unpacked(report: &str) -> BTreeMap<String, String> {
    let image = |line: &str| {
        let (name, rest) = line.strip_prefix("unpacking ")?.split_once(" (")?;
        Some((name.to_owned(), rest.split_once(')')?.0.to_owned()))
    };
    report.lines().filter_map(image).collect()
}

fn mark(digest: &str, mut images: BTreeMap<String, String>) -> Result<()> {
    for (other, mark) in marks() {
        if mark.images.iter().any(|(name, manifest)| images.get(name).is_some_and(|new| new != manifest)) {
            disk::remove(Path::new(IMAGE_MARKS).join(other))?;
        }
    }
    // Where containerd was told to keep its data elsewhere, the mark alone has to do.
    images.retain(|_, manifest| blob(manifest).exists());
    disk::write_json(Path::new(IMAGE_MARKS).join(digest), &Mark { format: NODE_FORMAT, images })
}
