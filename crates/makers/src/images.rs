//! The catalogue of cloud images, and which image a machine's settings mean.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use skeg_artifacts::{Artifacts, CachedFile, RemoteDisk};
use skeg_spec::{Arch, MachineSettings, Spec};

use crate::{Client, Found, Order};

pub struct Entry {
    pub name: &'static str,
    /// The account that gets `ssh.authorizedKeys`.
    pub user: &'static str,
    image: &'static str,
    checksums: &'static str,
}

pub fn catalogue() -> impl Iterator<Item = Entry> {
    include_str!("images.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [name, user, image, checksums] = line.split(' ').collect::<Vec<_>>().try_into().expect("four columns");
        Entry { name, user, image, checksums }
    })
}

fn entry(settings: &MachineSettings) -> Option<Entry> {
    catalogue().find(|entry| settings.image_file.is_none() && entry.name == settings.image())
}

/// As `uname -m` has it.
pub(crate) fn machine(arch: Arch) -> &'static str {
    match arch {
        Arch::Amd64 => "x86_64",
        Arch::Arm64 => "aarch64",
    }
}

#[derive(Debug, PartialEq)]
pub enum Image {
    Remote(RemoteDisk),
    File(PathBuf),
    /// One that the provider holds.
    Own(String),
}

impl Image {
    pub fn of(spec: &Spec, settings: &MachineSettings, arch: Arch) -> Self {
        let remote = |url, checksums| {
            let sha256 = settings.image_sha256.as_ref().map(|digits| digits.to_ascii_lowercase());
            Self::Remote(RemoteDisk { url, checksums, sha256, mirror: spec.artifacts.mirror.clone() })
        };
        let fill = |text: &str| text.replace("{arch}", &arch.to_string()).replace("{machine}", machine(arch));
        match (&settings.image_file, entry(settings), settings.image()) {
            (Some(path), ..) => Self::File(path.clone()),
            (_, Some(Entry { image, checksums, .. }), _) => {
                let folder = if checksums.contains("://") { "" } else { image.trim_end_matches(|it| it != '/') };
                remote(fill(image), Some(fill(&format!("{folder}{checksums}"))))
            }
            (.., url) if url.starts_with("https://") || url.starts_with("http://") => remote(url.into(), None),
            (.., name) => Self::Own(name.into()),
        }
    }
}

/// Why a name that the provider was asked for is no image.
pub(crate) fn unknown(name: &str, elsewhere: &str) -> anyhow::Error {
    let names: Vec<_> = catalogue().map(|entry| entry.name).collect();
    anyhow::anyhow!("the image `{name}` is neither {elsewhere} nor in the catalogue, which has {}", names.join(", "))
}

pub(crate) fn refuse_digest(settings: &MachineSettings) -> Result<()> {
    ensure!(settings.image_sha256.is_none(), "`imageSHA256` cannot be checked for `{}`; remove it", settings.image());
    Ok(())
}

/// Tells the owners of `ssh.authorizedKeys` how to log in to a new machine.
pub(crate) fn tell_login(client: &Client, order: &Order, found: &Found) {
    let has_keys = client.spec.provider.maker().is_some_and(|maker| !maker.access().authorized_keys.is_empty());
    if let (true, Some(entry), Some(address)) = (has_keys, entry(&order.settings), &found.address) {
        (client.notify)(format!("your keys log in to `{}` as {}@{address}", order.name, entry.user));
    }
}

/// A disk image on this machine.
pub struct LocalImage {
    pub file: CachedFile,
    /// In QEMU's words.
    pub format: &'static str,
    /// In bytes, as a guest sees it.
    pub capacity: u64,
}

impl LocalImage {
    /// It is `None` for one that the provider holds.
    pub async fn of(artifacts: &Artifacts, image: &Image, pin: Option<&str>, refresh: bool) -> Result<Option<Self>> {
        let (file, label) = match image {
            Image::Own(_) => return Ok(None),
            Image::Remote(disk) => (artifacts.disk(disk, refresh).await?, disk.file_name().to_owned()),
            Image::File(path) => (
                CachedFile { digest: artifacts.file_digest(path).await?, path: path.clone() },
                path.display().to_string(),
            ),
        };
        let digest = &file.digest;
        ensure!(
            pin.is_none_or(|pin| pin.eq_ignore_ascii_case(digest)),
            "{label} hashes to {digest}, not to `imageSHA256`"
        );
        let (format, capacity) = measure(&file.path).with_context(|| format!("cannot use the image {label}"))?;
        Ok(Some(Self { file, format, capacity }))
    }
}

fn measure(path: &Path) -> Result<(&'static str, u64)> {
    let (mut file, mut head) = (File::open(path)?, [0; 512]);
    file.read_exact(&mut head).context("it is too short for a disk")?;
    let number = |at: usize| u64::from_be_bytes(head[at..at + 8].try_into().expect("eight bytes"));
    match head {
        [b'Q', b'F', b'I', 0xfb, _, _, _, version, ..] => {
            // The hypervisor would open whichever of its own files the image names.
            let has_data_file = version >= 3 && number(72) & 4 != 0;
            ensure!(number(8) == 0 && !has_data_file, "it depends on another file; flatten it with `qemu-img convert`");
            Ok(("qcow2", number(24)))
        }
        [.., 0x55, 0xaa] => Ok(("raw", file.metadata()?.len())),
        _ => bail!("it is neither qcow2 nor a raw disk with partitions; unpack it, or use `qemu-img convert`"),
    }
}

/// Puts the newest build of each image that skeg itself would download into the cache.
pub async fn fetch(artifacts: &Artifacts, spec: &Spec) -> Result<()> {
    let mut images = Vec::new();
    for pool in spec.pools().filter(|_| spec.provider.libvirt.is_some()) {
        for settings in (1..=pool.size).map(|place| pool.machine_at(place)) {
            let image = (Image::of(spec, &settings, settings.arch.unwrap_or(Arch::NATIVE)), settings.image_sha256);
            if !images.contains(&image) {
                images.push(image);
            }
        }
    }
    let fetching = images.iter().map(|(image, pin)| LocalImage::of(artifacts, image, pin.as_deref(), true));
    try_join_all(fetching).await.map(drop)
}
