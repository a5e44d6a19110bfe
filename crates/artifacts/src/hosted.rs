//! The image of a hosted control plane: a release's servers and skeg, where they would be on a node.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use skeg_protocol::{Image, Program, ProgramName, Release, paths, sha256};
use skeg_spec::Arch;

use crate::executable::Executable;
use crate::registry::{Saved, Upload};
use crate::store::{self, Part, Store};
use crate::{Artifacts, Cached, ImageContents, Origin, blocking, pack_image};

const PROGRAMS: [ProgramName; 4] =
    [ProgramName::Etcd, ProgramName::KubeApiserver, ProgramName::KubeControllerManager, ProgramName::KubeScheduler];
/// For OIDC providers and webhooks with public certificates.
const PUBLIC_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];
const INDEX: &str = "index/hosted";
/// Each build of skeg has images of its own, so beyond this many the old ones go.
const IMAGES_KEPT: usize = 4;
/// A younger image may belong to a run that is still going.
const OLD: Duration = Duration::from_secs(600);

/// The tag follows from the programs alone, so it is known with nothing fetched or packed.
pub fn hosted_reference(registry: Option<&str>, release: &Release, skeg: &Program) -> String {
    let programs = PROGRAMS.iter().filter_map(|name| release.programs.get(name)).chain([skeg]);
    let digests: String = programs.map(|program| program.digest.as_str()).collect();
    format!("{}/control-plane:v{}-{:.12}", registry.unwrap_or("skeg.local"), release.kubernetes, sha256(digests))
}

impl Artifacts {
    /// The image of this `reference`, and its archive. It is packed unless the cache has it.
    pub async fn hosted_image(
        &self,
        origin: &Origin,
        release: &Release,
        skeg: &Cached,
        reference: &str,
    ) -> Result<(Image, PathBuf)> {
        let (store, entry) = (self.store.clone(), self.store.path(format!("{INDEX}/{:.32}.json", sha256(reference))));
        let with_archive = |image: Image| (image.clone(), self.store.archive(&Part::Image(image)));
        let known = || store::read::<Image>(&entry).filter(|image| store.is_intact(&Part::Image(image.clone())));
        if let Some(image) = known() {
            return Ok(with_archive(image));
        }
        let in_bin = |name: &str| Path::new(paths::BIN).join(name);
        let mut files = BTreeMap::from([(in_bin("skeg"), skeg.folder.join("bin/skeg"))]);
        for name in PROGRAMS {
            let Cached { program, folder, .. } = self.program(origin, release, name).await?;
            let (own, bin) = (name.to_string(), folder.join("bin"));
            files.insert(program.path(&own).into(), bin.join(own));
            if name == ProgramName::Etcd {
                files.insert(program.path("etcdutl").into(), bin.join("etcdutl"));
                files.insert(in_bin("etcdctl"), bin.join("etcdctl"));
            }
        }
        let _lock = self.store.lock("hosted").await?;
        if let Some(image) = known() {
            return Ok(with_archive(image));
        }
        let (name, arch, version) = (reference.to_owned(), release.arch, release.kubernetes);
        let packing = blocking(move || {
            add_libraries(&mut files, arch)?;
            add_authorities(&mut files);
            let entrypoint = vec![skeg_protocol::hosted::SKEG.into()];
            let (draft, contents) = (store.draft()?, ImageContents { name, arch, files, entrypoint, user: None });
            let archive = draft.path().join("image.tar");
            let packed = pack_image(&contents, &archive)?;
            let image = Image { reference: packed.reference, version, digest: packed.digest };
            store::write(&entry, &image)?;
            store.keep_image(&image, &archive)?;
            remove_old_images(&store).map(|()| image)
        });
        packing.await.map(with_archive).with_context(|| format!("cannot pack the image {reference}"))
    }

    /// To the registry that its name begins with. What is there already is not sent again.
    pub async fn push_hosted_image(&self, origin: &Origin, archive: PathBuf) -> Result<()> {
        let draft = self.draft()?;
        for (name, image) in blocking(move || Saved::read(&archive, draft.path())).await? {
            Upload::new(name, &[image])?.send(&origin.registries, self.progress.clone()).await?;
        }
        Ok(())
    }
}

pub fn add_authorities(files: &mut BTreeMap<PathBuf, PathBuf>) {
    let authorities = PUBLIC_AUTHORITIES.into_iter().map(PathBuf::from).find(|file| file.exists());
    files.extend(authorities.map(|file| (PUBLIC_AUTHORITIES[0].into(), file)));
}

/// A dynamic executable gets this machine's loader and libraries, where this machine has them.
pub fn add_libraries(files: &mut BTreeMap<PathBuf, PathBuf>, arch: Arch) -> Result<()> {
    let mut unread: Vec<_> = files.values().cloned().collect();
    let mut folder = PathBuf::new();
    while let Some(file) = unread.pop() {
        let mut executable = Executable::open(&file)?;
        // conda-forge's Kubernetes needs the loader alone, and its table of names points past the end of the file.
        let libraries = executable.libraries().unwrap_or_default();
        if let Some(loader) = executable.loader()? {
            let real = fs::canonicalize(&loader).ok().filter(|_| arch == Arch::NATIVE);
            let real = real.with_context(|| format!("{} needs a C library for {arch}", file.display()))?;
            folder = real.parent().context("the loader has no folder")?.into();
            files.insert(loader, real);
            let needed = if libraries.is_empty() { None } else { executable.glibc()? };
            let here = Executable::open(&folder.join("libc.so.6"))?.glibc()?;
            ensure!(needed <= here, "{} needs a newer C library than this machine has", file.display());
        }
        for library in libraries.into_iter().map(|name| folder.join(name)) {
            if files.insert(library.clone(), library.clone()).is_none() {
                unread.push(library);
            }
        }
    }
    Ok(())
}

fn remove_old_images(store: &Store) -> Result<()> {
    let aged = |file: fs::DirEntry| Some((file.metadata().ok()?.modified().ok()?.elapsed().ok()?, file.path()));
    let mut entries: Vec<_> = fs::read_dir(store.path(INDEX))?.flatten().filter_map(aged).collect();
    entries.sort();
    for (_, entry) in entries.into_iter().skip(IMAGES_KEPT).filter(|(age, _)| *age > OLD) {
        store::read(&entry).map_or(Ok(()), |image| store.remove(&Part::Image(image)))?;
        fs::remove_file(entry)?;
    }
    Ok(())
}
