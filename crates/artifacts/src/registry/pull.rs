//! Pulling an image, with every manifest and blob checked against its digest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;
use skeg_protocol::sha256;
use skeg_spec::{Arch, Endpoint, Proxy};

use super::manifest::{Manifest, Platform};
use super::{Reference, Registries, Repository};
use crate::digest::hexadecimal;
use crate::image::write_archive;
use crate::{Origin, PackedImage, Reporter, http};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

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

impl Origin {
    /// Downloads an image's blobs into the folder `blobs`, from the first of its mirrors that has it.
    pub(crate) async fn pull(&self, image: &Reference, arch: Arch, blobs: &Path, to: &Reporter) -> Result<Pulled> {
        let Registries { list, repository, .. } = &self.registries;
        let source = repository.as_ref().map_or_else(|| Ok(image.clone()), |place| image.moved_to(place))?;
        let endpoints = match self.mirror.as_ref().filter(|_| source.host == crate::upstream::catalogue::REGISTRY) {
            Some(url) => {
                vec![Endpoint { api: format!("{}/v2", url.trim_end_matches('/')), ..Endpoint::of_mirror(list, url) }]
            }
            None => Endpoint::all(list, &source.host),
        };
        let mut failure = None;
        for endpoint in endpoints {
            let http = http::for_downloads(&Proxy::default())?;
            let repository = self.registries.open(&endpoint, &source.repository, http, to.clone())?;
            failure = match (repository.pull(image, arch, blobs).await, failure) {
                (Ok(pulled), _) => return Ok(pulled),
                (Err(error), None) => Some(error),
                (Err(error), Some(earlier)) => Some(error.context(format!("{earlier:#}; then"))),
            };
        }
        Err(failure.unwrap_or(anyhow!("there is nowhere to ask")).context(format!("cannot pull the image {source}")))
    }
}

impl Repository {
    async fn pull(&self, image: &Reference, arch: Arch, blobs: &Path) -> Result<Pulled> {
        _ = tokio::fs::remove_dir_all(blobs).await;
        tokio::fs::create_dir(blobs).await?;
        let (mut bytes, mut manifest) = self.manifest(&image.version).await?;
        let mut images = Vec::new();
        if manifest.is_list() {
            let is_ours = |platform: &Option<Platform>| platform.as_ref().and_then(Platform::arch) == Some(arch);
            let ours = manifest.manifests.iter().find(|entry| is_ours(&entry.platform));
            let ours = ours.with_context(|| format!("it is not built for {arch}"))?.digest.clone();
            hexadecimal(&ours)?;
            if image.is_pinned() {
                // The digest is the list's, and a registry takes a list only with all that it names.
                for entry in &manifest.manifests {
                    let path = blobs.join(hexadecimal(&entry.digest)?);
                    let (bytes, member) = self.manifest(&entry.digest).await?;
                    tokio::fs::write(path, bytes).await?;
                    images.push(member);
                }
            } else {
                (bytes, manifest) = self.manifest(&ours).await?;
            }
        }
        let single = images.is_empty().then_some(&manifest);
        let digests = images.iter().chain(single).map(Manifest::blobs).collect::<Result<Vec<_>>>()?.concat();
        self.download(digests.iter().copied().collect(), &image.to_string(), blobs).await?;
        if single.is_some() {
            let config = std::fs::File::open(blobs.join(hexadecimal(digests[0])?))?;
            let platform: Platform = serde_json::from_reader(std::io::BufReader::new(config))?;
            ensure!(platform.arch() == Some(arch), "it is built for {}, not {arch}", platform.architecture);
        }
        let (reference, media_type) = (image.to_string(), manifest.media_type().into());
        Ok(Pulled { reference, media_type, manifest: bytes, blobs: blobs.into() })
    }

    async fn download(&self, digests: BTreeSet<&str>, label: &str, blobs: &Path) -> Result<()> {
        let mut downloads = Vec::new();
        for (number, digest) in digests.iter().enumerate() {
            let (url, digest) = (self.url(&format!("blobs/{digest}"))?, hexadecimal(digest)?);
            let (label, path) = (format!("{label} ({}/{})", number + 1, digests.len()), blobs.join(digest));
            downloads.push(async move { self.client.download(&url, digest, &label, &path).await });
        }
        try_join_all(downloads).await.map(drop)
    }

    pub(super) async fn manifest(&self, name: &str) -> Result<(Vec<u8>, Manifest)> {
        let (headers, bytes) = self.client.document(&self.url(&format!("manifests/{name}"))?, MANIFEST_TYPES).await?;
        let announced = headers.get("docker-content-digest").and_then(|value| value.to_str().ok());
        if let Some(digest) = Some(name).filter(|name| name.contains(':')).or(announced) {
            ensure!(hexadecimal(digest)? == sha256(&bytes), "its manifest does not have the digest {digest}");
        }
        let manifest = serde_json::from_slice(&bytes).context("its manifest cannot be read")?;
        Ok((bytes, manifest))
    }
}
