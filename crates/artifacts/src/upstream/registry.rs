//! Pulling a public image, with every manifest and blob checked against its digest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde::Deserialize;
use skeg_protocol::sha256;
use skeg_spec::Arch;

use super::catalogue::REGISTRY;
use super::http::{Client, is_sha256};
use crate::PackedImage;
use crate::image::{OCI_MANIFEST, write_archive};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// An image's manifest, or the list of its manifests for each platform.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    media_type: Option<String>,
    manifests: Vec<Descriptor>,
    config: Option<Descriptor>,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    os: String,
}

impl Platform {
    fn is(&self, arch: Arch) -> bool {
        self.os == "linux" && self.architecture == arch.to_string()
    }
}

pub struct Pulled {
    reference: String,
    media_type: String,
    manifest: Vec<u8>,
    blobs: PathBuf,
}

impl Pulled {
    pub fn write(self, archive: &Path) -> Result<PackedImage> {
        write_archive(self.reference, &self.media_type, &self.manifest, &self.blobs, archive)
    }
}

/// Downloads an image's blobs into the new folder `blobs`.
pub async fn pull(
    client: &Client,
    repository: &str,
    tag: &str,
    arch: Arch,
    label: &str,
    blobs: PathBuf,
) -> Result<Pulled> {
    let (mut bytes, mut manifest) = read_manifest(client, repository, tag).await?;
    if !manifest.manifests.is_empty() {
        let ours = manifest.manifests.iter().find(|entry| entry.platform.as_ref().is_some_and(|it| it.is(arch)));
        let digest = ours.with_context(|| format!("it is not built for {arch}"))?.digest.clone();
        hexadecimal(&digest)?;
        (bytes, manifest) = read_manifest(client, repository, &digest).await?;
    }
    let config = hexadecimal(&manifest.config.as_ref().context("its manifest names no configuration")?.digest)?;
    let layers = manifest.layers.iter().map(|layer| hexadecimal(&layer.digest));
    let digests = layers.chain([Ok(config)]).collect::<Result<BTreeSet<_>>>()?;

    tokio::fs::create_dir(&blobs).await?;
    let mut downloads = Vec::new();
    for (number, digest) in digests.iter().enumerate() {
        let url = client.registry_url(&format!("{repository}/blobs/sha256:{digest}"))?;
        let (label, path) = (format!("{label} ({}/{})", number + 1, digests.len()), blobs.join(digest));
        downloads.push(async move { client.download(&url, digest, &label, &path).await });
    }
    try_join_all(downloads).await?;

    let platform: Platform = serde_json::from_slice(&tokio::fs::read(blobs.join(config)).await?)?;
    ensure!(platform.is(arch), "it is built for {}, not {arch}", platform.architecture);
    let media_type = manifest.media_type.unwrap_or(OCI_MANIFEST.into());
    Ok(Pulled { reference: format!("{REGISTRY}/{repository}:{tag}"), media_type, manifest: bytes, blobs })
}

async fn read_manifest(client: &Client, repository: &str, name: &str) -> Result<(Vec<u8>, Manifest)> {
    let url = client.registry_url(&format!("{repository}/manifests/{name}"))?;
    let (headers, bytes) = client.document(&url, MANIFEST_TYPES).await?;
    let announced = headers.get("docker-content-digest").and_then(|value| value.to_str().ok());
    if let Some(digest) = Some(name).filter(|name| name.contains(':')).or(announced) {
        ensure!(hexadecimal(digest)? == sha256(&bytes), "its manifest does not have the digest {digest}");
    }
    let manifest = serde_json::from_slice(&bytes).context("its manifest cannot be read")?;
    Ok((bytes, manifest))
}

fn hexadecimal(digest: &str) -> Result<&str> {
    digest.strip_prefix("sha256:").filter(|it| is_sha256(it)).with_context(|| format!("{digest:?} is not a SHA-256"))
}
