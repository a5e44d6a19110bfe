//! The pool and its volumes. A volume has no metadata, so its name begins with the cluster's ID:
//!
//! - `ID.image.DIGEST`, which the cluster's machines share, and `ID.image.DIGEST.whole` once it is uploaded;
//! - `ID.MACHINE.root.DIGEST`, `ID.MACHINE.extra.NUMBER` and `ID.MACHINE.seed`.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use quick_xml::escape::escape;
use serde::Deserialize;
use skeg_spec::Arch;

use super::Libvirt;
use super::virsh::POOL;
use crate::Order;
use crate::images::{self, Image, LocalImage};

/// Security modules let QEMU open what is below this.
const IMAGES: &str = "/var/lib/libvirt/images";
const IMAGE: &str = "image";

#[derive(Deserialize)]
struct Pool {
    #[serde(rename = "@type")]
    kind: String,
    target: Option<Place>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    capacity: Option<u64>,
    target: Place,
    backing_store: Option<Place>,
}

#[derive(Deserialize)]
struct Place {
    #[serde(default)]
    path: String,
    format: Option<Format>,
}

#[derive(Deserialize)]
struct Format {
    #[serde(rename = "@type")]
    kind: String,
}

/// Paths on the host.
pub struct Disks {
    /// The root disk first.
    pub writable: Vec<String>,
    pub seed: String,
}

/// What root disks are copies of.
struct Base {
    volume: String,
    format: String,
    /// Of an image that skeg uploads.
    digest: String,
}

impl Libvirt {
    pub(super) fn own_pool(&self) -> Option<String> {
        self.settings.pool.is_none().then(|| self.uuid("its pool"))
    }

    fn pool_option(&self) -> String {
        format!("--pool={}", self.settings.pool.clone().or(self.own_pool()).unwrap_or_default())
    }

    pub(super) async fn prepare_pool(&self) -> Result<()> {
        let Some(uuid) = self.own_pool() else { return self.pool_folder().await.map(drop) };
        if !self.virsh.has(POOL, &uuid).await? {
            let name = self.own_name();
            let name = escape(&name);
            let target = format!("<target><path>{IMAGES}/{name}</path></target>");
            let xml = format!("<pool type='dir'><name>{name}</name><uuid>{uuid}</uuid>{target}</pool>");
            self.virsh.run_with(&["pool-define"], xml).await?;
        }
        if !self.virsh.is_active(POOL, &uuid).await? {
            self.virsh.on(POOL, "build", &[&uuid]).await?;
        }
        self.virsh.start(POOL, &uuid).await
    }

    async fn pool_folder(&self) -> Result<String> {
        let Pool { kind, target } = self.virsh.read(&["pool-dumpxml", &self.pool_option()]).await?;
        let folder = target.filter(|_| ["dir", "fs", "netfs"].contains(&kind.as_str())).map(|target| target.path);
        folder
            .with_context(|| format!("the pool is of type `{kind}`, but copy-on-write disks need one that holds files"))
    }

    /// The cluster's volumes, then the others.
    async fn volumes(&self) -> Result<(Vec<String>, Vec<String>)> {
        if let Some(uuid) = self.own_pool()
            && !self.virsh.is_active(POOL, &uuid).await?
        {
            return Ok(Default::default());
        }
        let table = self.virsh.run(&["vol-list", &self.pool_option()]).await?;
        // A row is a name and a path, and a name may hold blanks but no slash.
        let names = table.lines().filter_map(|row| Some(row.split_once('/')?.0.trim().to_owned()));
        Ok(names.partition(|name| name.starts_with(&format!("{}.", self.client.id))))
    }

    pub(super) async fn own_volumes(&self) -> Result<Vec<String>> {
        Ok(self.volumes().await?.0)
    }

    async fn on_volume(&self, command: &str, volume: &str, more: &[&str]) -> Result<String> {
        self.virsh.run(&[&[command, &self.pool_option(), &format!("--vol={volume}")], more].concat()).await
    }

    async fn volume(&self, name: &str) -> Result<Volume> {
        self.virsh.read(&["vol-dumpxml", &self.pool_option(), &format!("--vol={name}")]).await
    }

    async fn create(&self, name: &str, gib: u32, format: &str, more: &[&str]) -> Result<()> {
        let sized = ["vol-create-as", &self.pool_option(), name, &format!("{gib}G"), "--allocation=0"];
        self.virsh.run(&[&sized, &["--format", format][..], more].concat()).await.map(drop)
    }

    async fn delete(&self, volumes: Vec<&String>) -> Result<()> {
        for volume in volumes {
            self.on_volume("vol-delete", volume, &[]).await?;
        }
        Ok(())
    }

    fn volumes_of<'a>(&self, machine: &str, volumes: &'a [String]) -> Vec<&'a String> {
        volumes.iter().filter(|name| name.starts_with(&format!("{}.{machine}.", self.client.id))).collect()
    }

    /// Whatever an earlier try left of them is made anew, so no domain may be using it.
    pub(super) async fn make_disks(&self, order: &Order, arch: Arch, seed: &[u8]) -> Result<Disks> {
        let (settings, name) = (&order.settings, |part: &str| format!("{}.{}.{part}", self.client.id, order.name));
        let folder = self.pool_folder().await?;
        self.delete(self.volumes_of(&order.name, &self.own_volumes().await?)).await?;
        let _keeps_images = self.pruning.read().await;
        let base = self.base(order, arch).await?;
        let mut writable = vec![name(&format!("root.{}", base.digest))];
        let backing = [&format!("--backing-vol={}", base.volume), "--backing-vol-format", &base.format];
        self.create(&writable[0], settings.disk_gib(), "qcow2", &backing).await?;
        for (number, size) in (1..).zip(&settings.extra_disks_gib) {
            writable.push(name(&format!("extra.{number}")));
            self.create(&writable[number], *size, "qcow2", &[]).await?;
        }
        self.create(&name("seed"), 0, "raw", &[]).await?;
        self.virsh.run_with(&["vol-upload", &self.pool_option(), &name("seed")], seed).await?;
        let path = |volume: &String| format!("{folder}/{volume}");
        Ok(Disks { writable: writable.iter().map(path).collect(), seed: path(&name("seed")) })
    }

    async fn base(&self, order: &Order, arch: Arch) -> Result<Base> {
        let (client, settings) = (&self.client, &order.settings);
        let check_size = |bytes: u64| {
            let least = bytes.div_ceil(1 << 30);
            ensure!(least <= settings.disk_gib().into(), "the image needs a `diskGiB` of {least} or more");
            Ok(())
        };
        let image = Image::of(&client.spec, settings, arch);
        let Some(image) = LocalImage::of(&client.artifacts, &image, settings.image_sha256.as_deref(), false).await?
        else {
            let name = settings.image();
            if !self.volumes().await?.1.iter().any(|volume| volume == name) {
                return Err(images::unknown(name, "a volume of the pool"));
            }
            images::refuse_digest(settings)?;
            let Volume { capacity, target, .. } = self.volume(name).await?;
            check_size(capacity.unwrap_or_default())?;
            let format = target.format.map_or("raw".into(), |format| format.kind);
            return Ok(Base { volume: name.into(), format, digest: "yours".into() });
        };
        check_size(image.capacity)?;
        let digest = image.file.digest[..16].to_owned();
        let volume = format!("{}.{IMAGE}.{digest}", client.id);
        let (_alone, whole) = (self.uploading.lock().await, format!("{volume}.whole"));
        let present = self.own_volumes().await?;
        if !(present.contains(&volume) && present.contains(&whole)) {
            self.delete([&whole, &volume].into_iter().filter(|name| present.contains(name)).collect()).await?;
            self.create(&volume, 0, "raw", &[]).await?;
            self.on_volume("vol-upload", &volume, &[&format!("--file={}", image.file.path.display())]).await?;
            self.create(&whole, 0, "raw", &[]).await?;
        }
        Ok(Base { volume, format: image.format.into(), digest })
    }

    /// Also removes each image that nothing is a copy of any longer.
    pub(super) async fn remove_disks(&self, machine: &str) -> Result<()> {
        self.delete(self.volumes_of(machine, &self.own_volumes().await?)).await?;
        let _alone = self.pruning.write().await;
        let (own, others) = self.volumes().await?;
        let is_idle = |image: &&String| {
            let digest = image.split('.').nth(2).unwrap_or_default();
            !own.iter().any(|name| name.ends_with(&format!(".root.{digest}")))
        };
        let idle: Vec<_> = self.volumes_of(IMAGE, &own).into_iter().filter(is_idle).collect();
        if !idle.is_empty() && self.foreign_copies(&others).await?.is_empty() {
            // The mark of a whole image goes before the image.
            self.delete(idle.into_iter().rev().collect()).await?;
        }
        Ok(())
    }

    async fn foreign_copies(&self, others: &[String]) -> Result<Vec<String>> {
        let look = async |name: &String| match self.volume(name).await {
            Ok(volume) => Ok(volume.backing_store.is_some_and(|base| base.path.contains(&self.client.id))),
            Err(_) if !self.volumes().await?.1.contains(name) => Ok(false),
            Err(error) => Err(error),
        };
        let verdicts = try_join_all(others.iter().map(look)).await?;
        Ok(others.iter().zip(verdicts).filter(|(_, is_copy)| *is_copy).map(|(name, _)| name.clone()).collect())
    }

    pub(super) async fn release_storage(&self) -> Result<()> {
        let own_pool = self.own_pool();
        if let Some(uuid) = &own_pool {
            if !self.virsh.has(POOL, uuid).await? {
                return Ok(());
            }
            self.prepare_pool().await?;
            self.virsh.on(POOL, "refresh", &[uuid]).await?;
        }
        let (own, others) = self.volumes().await?;
        let copies = if own.is_empty() { Vec::new() } else { self.foreign_copies(&others).await? };
        let copies = copies.join("`, `");
        ensure!(copies.is_empty(), "the volume `{copies}` is not the cluster's, but is a copy-on-write of one that is");
        self.delete(own.iter().rev().collect()).await?;
        let Some(uuid) = &own_pool else { return Ok(()) };
        ensure!(
            others.is_empty(),
            "the pool `{}` holds `{}`, which skeg did not make",
            self.own_name(),
            others.join("`, `")
        );
        self.virsh.halt(POOL, uuid).await?;
        self.virsh.on(POOL, "delete", &[uuid]).await?;
        self.virsh.on(POOL, "undefine", &[uuid]).await.map(drop)
    }
}
