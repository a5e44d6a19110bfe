//! Image archives, in the OCI layout that `ctr images import` reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use skeg_protocol::files::PUBLIC;
use skeg_protocol::sha256;
use skeg_spec::Arch;

use crate::draft::Draft;
use crate::folder::{self, EXECUTABLE};

pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const OCI_CONFIG: &str = "application/vnd.oci.image.config.v1+json";
pub const OCI_LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
pub const NAME_ANNOTATION: &str = "io.containerd.image.name";

/// An image of one layer.
#[derive(Clone, Debug)]
pub struct ImageContents {
    /// With its registry, as in `skeg.local/sandbox`. A name without a tag is tagged by the image's content.
    pub name: String,
    pub arch: Arch,
    /// Each path in the image, and the file to put there. All may be read and run by any user.
    pub files: BTreeMap<PathBuf, PathBuf>,
    pub entrypoint: Vec<String>,
    /// As in `65535:65535`. Root, if absent.
    pub user: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PackedImage {
    /// The name under which containerd will know it.
    pub reference: String,
    /// SHA-256 of the archive.
    pub digest: String,
}

/// Writes an image to `archive`, uncompressed. The same contents always give the same bytes.
pub fn pack_image(contents: &ImageContents, archive: &Path) -> Result<PackedImage> {
    let draft = Draft::inside(&folder::parent_of(archive)?)?;
    let blobs = draft.path();
    let layer = blobs.join("layer");
    let (layer_digest, layer_size) = (write_layer(&contents.files, &layer)?, fs::metadata(&layer)?.len());
    fs::rename(layer, blobs.join(&layer_digest))?;
    let config = json!({
        "architecture": contents.arch,
        "config": {
            "Entrypoint": contents.entrypoint,
            "Env": ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"],
            "User": contents.user.as_deref().unwrap_or_default(),
        },
        "os": "linux",
        "rootfs": {"diff_ids": [format!("sha256:{layer_digest}")], "type": "layers"},
    });
    let manifest = json!({
        "config": add_blob(blobs, OCI_CONFIG, config.to_string().as_bytes())?,
        "layers": [descriptor(OCI_LAYER, &layer_digest, layer_size)],
        "mediaType": OCI_MANIFEST,
        "schemaVersion": 2,
    })
    .to_string();
    let reference = match contents.name.rsplit('/').next().is_some_and(|last| last.contains(':')) {
        true => contents.name.clone(),
        false => format!("{}:{:.16}", contents.name, sha256(&manifest)),
    };
    write_archive(reference, OCI_MANIFEST, manifest.as_bytes(), blobs, archive)
}

fn write_layer(files: &BTreeMap<PathBuf, PathBuf>, layer: &Path) -> Result<String> {
    let files: BTreeMap<_, _> =
        files.iter().map(|(path, source)| (path.strip_prefix("/").unwrap_or(path), source)).collect();
    let parents: BTreeSet<_> = files.keys().flat_map(|path| path.ancestors().skip(1)).collect();
    folder::write_tar(layer, |tar| {
        for parent in parents.iter().filter(|parent| !parent.as_os_str().is_empty()) {
            let mut header = folder::header(0, EXECUTABLE);
            header.set_entry_type(tar::EntryType::Directory);
            tar.append_data(&mut header, parent, io::empty())?;
        }
        files.iter().try_for_each(|(path, source)| folder::append(tar, path, source, EXECUTABLE))
    })
}

// Keys are written in order, so that the bytes do not depend on whether the JSON library sorts them.
pub fn descriptor(media_type: &str, digest: &str, size: u64) -> Value {
    json!({"digest": format!("sha256:{digest}"), "mediaType": media_type, "size": size})
}

fn add_blob(blobs: &Path, media_type: &str, content: &[u8]) -> Result<Value> {
    let digest = sha256(content);
    fs::write(blobs.join(&digest), content)?;
    Ok(descriptor(media_type, &digest, content.len() as u64))
}

/// Writes the archive of a manifest whose blobs are in the folder `blobs`, each named by its SHA-256.
pub fn write_archive(
    reference: String,
    media_type: &str,
    manifest: &[u8],
    blobs: &Path,
    archive: &Path,
) -> Result<PackedImage> {
    let mut manifest = add_blob(blobs, media_type, manifest)?;
    manifest["annotations"] = json!({NAME_ANNOTATION: reference});
    manifest.sort_all_objects();
    let documents = [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string()),
        ("index.json", json!({"manifests": [manifest], "schemaVersion": 2}).to_string()),
    ];
    let digest = folder::write_tar(archive, |tar| {
        for (name, text) in documents {
            tar.append_data(&mut folder::header(text.len() as u64, PUBLIC), name, text.as_bytes())?;
        }
        let add =
            |blob: &PathBuf| folder::append(tar, &Path::new("blobs/sha256").join(blob), &blobs.join(blob), PUBLIC);
        folder::files(blobs)?.iter().try_for_each(add)
    })?;
    Ok(PackedImage { reference, digest })
}
