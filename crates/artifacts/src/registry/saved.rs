//! Reads the images of an archive in the OCI layout or in that of `docker save`, without unpacking it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use skeg_spec::Arch;

use super::Reference;
use super::manifest::{Manifest, Platform};
use crate::digest::{self, BUFFER, hexadecimal};
use crate::http::DOCUMENT_LIMIT;
use crate::image::{NAME_ANNOTATION, OCI_CONFIG, OCI_LAYER, OCI_MANIFEST, descriptor};

const MOST_MEMBERS: usize = 100_000;
/// Of lists within lists.
const MOST_DEPTH: usize = 3;
/// Of all manifests, each counted as often as it is listed.
const MOST_MANIFEST_MIB: u64 = 64;

/// An image, or a list of them.
#[derive(Clone)]
pub struct Saved {
    pub media_type: String,
    pub manifest: Vec<u8>,
    pub arch: Option<Arch>,
    /// By digest.
    pub blobs: Vec<(String, Member)>,
    /// Those of a list that the archive has.
    pub members: Vec<Saved>,
}

/// A file within an archive.
#[derive(Clone)]
pub struct Member {
    archive: Arc<File>,
    offset: u64,
    pub size: u64,
}

struct Archive(HashMap<PathBuf, Member>);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct DockerImage {
    config: PathBuf,
    repo_tags: Option<Vec<String>>,
    layers: Vec<PathBuf>,
}

impl Saved {
    /// Each named image. A compressed archive is first copied to a file with no name in `scratch`.
    pub fn read(archive: &Path, scratch: &Path) -> Result<Vec<(Reference, Self)>> {
        let archive = Archive::open(archive, scratch)?;
        let images = if archive.member("oci-layout").is_ok() { archive.oci()? } else { archive.docker()? };
        ensure!(!images.is_empty(), "it names no image; save the image by its name, not by its ID");
        images.into_iter().map(|(name, image)| Ok((name.parse()?, image))).collect()
    }

    /// The image itself, or those in its list, with their architectures.
    pub fn builds(&self) -> Vec<(Arch, &Self)> {
        self.arch.map(|arch| (arch, self)).into_iter().chain(self.members.iter().flat_map(Self::builds)).collect()
    }
}

impl Read for Member {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(self.size.try_into().unwrap_or(usize::MAX));
        let count = self.archive.read_at(&mut buffer[..most], self.offset)?;
        (self.offset, self.size) = (self.offset + count as u64, self.size - count as u64);
        Ok(count)
    }
}

impl Archive {
    fn open(path: &Path, scratch: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        if compression(&mut file)?.0.is_some() {
            let mut plain = tempfile::tempfile_in(scratch)?;
            io::copy(&mut BufReader::with_capacity(BUFFER, decompressed(File::open(path)?)?), &mut plain)?;
            file = plain;
        }
        file.rewind()?;
        let (length, archive) = (file.metadata()?.len(), Arc::new(file));
        let (mut members, mut links) = (HashMap::new(), Vec::new());
        for entry in tar::Archive::new(&*archive).entries_with_seek()? {
            ensure!(members.len() + links.len() < MOST_MEMBERS, "it has more than {MOST_MEMBERS} files");
            // The library's complaint would quote the file's bytes.
            let entry = entry.ok().context("it is not a tar archive, or a damaged one")?;
            let (path, offset, size) = (tidy(&entry.path()?), entry.raw_file_position(), entry.size());
            ensure!(offset.saturating_add(size) <= length, "it is cut short");
            match entry.link_name()? {
                Some(target) => links.push((tidy(&path.with_file_name(&*target)), path)),
                None => _ = members.insert(path, Member { archive: archive.clone(), offset, size }),
            }
        }
        // `docker save` links a layer that it has already written.
        for (target, path) in links {
            members.extend(members.get(&target).cloned().map(|member| (path, member)));
        }
        Ok(Self(members))
    }

    fn member(&self, path: impl AsRef<Path>) -> Result<Member> {
        self.0.get(&tidy(path.as_ref())).cloned().with_context(|| format!("it has no {:?}", path.as_ref()))
    }

    fn blob(&self, digest: &str) -> Result<Member> {
        self.member(format!("blobs/sha256/{}", hexadecimal(digest)?))
    }

    fn oci(&self) -> Result<Vec<(String, Saved)>> {
        let (_, index): (_, Manifest) = document(self.member("index.json")?)?;
        let mut read = 0;
        let named = index.manifests.iter().filter_map(|entry| {
            let standard = entry.annotations.get("org.opencontainers.image.ref.name");
            let name = entry.annotations.get(NAME_ANNOTATION).or(standard.filter(|name| name.contains(['/', ':'])))?;
            Some(self.oci_image(&entry.digest, MOST_DEPTH, &mut read).map(|image| (name.clone(), image)))
        });
        named.collect()
    }

    fn oci_image(&self, digest: &str, depth: usize, read: &mut u64) -> Result<Saved> {
        let is_within_limit = |read: u64| {
            ensure!(read >> 20 < MOST_MANIFEST_MIB, "its lists name more than {MOST_MANIFEST_MIB} MiB of manifests");
            Ok(())
        };
        let blob = self.blob(digest)?;
        *read += blob.size;
        is_within_limit(*read)?;
        let (bytes, manifest): (_, Manifest) = document(blob)?;
        let media_type = manifest.media_type().into();
        let mut image = Saved { media_type, manifest: bytes, arch: None, blobs: Vec::new(), members: Vec::new() };
        if manifest.is_list() {
            // An archive keeps the whole list, and often the images of only some platforms.
            let members = manifest.manifests.iter().filter(|_| depth > 0);
            image.members = members.filter_map(|entry| self.oci_image(&entry.digest, depth - 1, read).ok()).collect();
            is_within_limit(*read)?;
        } else {
            let blobs = manifest.blobs()?.into_iter().map(|digest| Ok((digest.into(), self.blob(digest)?)));
            image.blobs = blobs.collect::<Result<_>>()?;
            image.arch = document::<Platform>(image.blobs[0].1.clone())?.1.arch();
        }
        Ok(image)
    }

    fn docker(&self) -> Result<Vec<(String, Saved)>> {
        let mut images = Vec::new();
        for listed in document::<Vec<DockerImage>>(self.member("manifest.json")?)?.1 {
            let image = self.docker_image(&listed)?;
            images.extend(listed.repo_tags.into_iter().flatten().map(|name| (name, image.clone())));
        }
        Ok(images)
    }

    /// This layout has no manifests, so one is made.
    fn docker_image(&self, listed: &DockerImage) -> Result<Saved> {
        let member = self.member(&listed.config)?;
        let (bytes, config): (_, Value) = document(member.clone())?;
        let mut parts = vec![(OCI_CONFIG.to_owned(), skeg_protocol::sha256(bytes), member)];
        for (number, path) in listed.layers.iter().enumerate() {
            let layer = self.member(path)?;
            parts.push(match compression(layer.clone())?.0 {
                Some(kind) => (format!("{OCI_LAYER}+{kind}"), digest::of_stream(layer.clone())?, layer),
                None => {
                    let digest = config["rootfs"]["diff_ids"][number].as_str().context("a layer has no digest")?;
                    (OCI_LAYER.into(), hexadecimal(digest)?.into(), layer)
                }
            });
        }
        let described: Vec<_> = parts.iter().map(|(kind, digest, part)| descriptor(kind, digest, part.size)).collect();
        let manifest =
            json!({"config": described[0], "layers": described[1..], "mediaType": OCI_MANIFEST, "schemaVersion": 2});
        Ok(Saved {
            media_type: OCI_MANIFEST.into(),
            manifest: manifest.to_string().into(),
            arch: Platform::deserialize(&config)?.arch(),
            blobs: parts.into_iter().map(|(_, digest, part)| (format!("sha256:{digest}"), part)).collect(),
            members: Vec::new(),
        })
    }
}

fn document<T: serde::de::DeserializeOwned>(mut member: Member) -> Result<(Vec<u8>, T)> {
    ensure!(member.size <= DOCUMENT_LIMIT as u64, "one of its documents is larger than {} MiB", DOCUMENT_LIMIT >> 20);
    let mut bytes = Vec::new();
    member.read_to_end(&mut bytes)?;
    let value = serde_json::from_slice(&bytes).context("one of its documents cannot be read")?;
    Ok((bytes, value))
}

fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::Normal(name) => tidy.push(name),
            Component::ParentDir => _ = tidy.pop(),
            _ => {}
        }
        tidy
    })
}

/// How a stream is compressed, and the bytes that were read to find out.
fn compression(stream: impl Read) -> io::Result<(Option<&'static str>, Vec<u8>)> {
    let mut magic = Vec::new();
    stream.take(4).read_to_end(&mut magic)?;
    let kind = match magic[..] {
        [0x1f, 0x8b, ..] => Some("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd] => Some("zstd"),
        _ => None,
    };
    Ok((kind, magic))
}

/// The plain bytes of a stream that may be in gzip or zstd.
pub fn decompressed<'a>(mut stream: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let (kind, magic) = compression(&mut stream)?;
    let whole = io::Cursor::new(magic).chain(stream);
    Ok(match kind {
        Some("gzip") => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        Some(_) => Box::new(zstd::Decoder::new(whole)?),
        None => Box::new(whole),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_lists_itself_is_refused() {
        let (folder, digest) = (tempfile::tempdir().unwrap(), "a".repeat(64));
        let entry = serde_json::json!({
            "mediaType": OCI_MANIFEST, "digest": format!("sha256:{digest}"), "size": 1,
            "annotations": {NAME_ANNOTATION: "example.com/app:1"},
        });
        let list = serde_json::json!({"manifests": vec![entry; 100]}).to_string() + &" ".repeat(1 << 20);
        let path = folder.path().join("image.tar");
        let mut archive = tar::Builder::new(File::create(&path).unwrap());
        for name in ["oci-layout", "index.json", &format!("blobs/sha256/{digest}")] {
            let mut header = tar::Header::new_gnu();
            header.set_size(list.len() as u64);
            archive.append_data(&mut header, name, list.as_bytes()).unwrap();
        }
        archive.finish().unwrap();
        let error = Saved::read(&path, folder.path()).err().unwrap();
        assert!(error.to_string().contains("64 MiB of manifests"), "{error:#}");
    }

    #[test]
    fn compressed_streams_are_read_plain_and_cut_ones_refused() {
        let plain = |stream: &[u8]| io::read_to_string(decompressed(stream)?);
        let mut gzip = Vec::new();
        flate2::read::GzEncoder::new(&b"layers"[..], flate2::Compression::fast()).read_to_end(&mut gzip).unwrap();
        for stream in [b"layers", &gzip[..], &zstd::encode_all(&b"layers"[..], 1).unwrap()] {
            assert_eq!(plain(stream).unwrap(), "layers");
        }
        assert!(plain(&gzip[..gzip.len() - 9]).is_err());
    }
}
