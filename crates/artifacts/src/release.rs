//! Releases: choosing one, and keeping its parts in the cache.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::future::try_join_all;
use skeg_protocol::{Image, Program, ProgramName, Release};
use skeg_spec::{Arch, Source, Version, VersionRequest};

use crate::job::{Index, Item, Job, Wants};
use crate::store::Part;
use crate::{Artifacts, Cached, Origin, Unobtainable, blocking, packages, upstream};

pub const FETCH_LOCK: &str = "fetch";

/// A source that answered, and does not have this Kubernetes.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Lacking(String);

impl Lacking {
    pub fn new(source: &str, request: VersionRequest, mut offered: Vec<Version>) -> Self {
        let patch = request.patch.unwrap_or(u32::MAX);
        offered.retain(|version| version.minor >= skeg_spec::OLDEST_MINOR);
        offered.sort_by_key(|version| (version.minor.abs_diff(request.minor), version.patch.abs_diff(patch), *version));
        offered.dedup();
        offered.truncate(4);
        offered.sort();
        let near = offered.iter().map(Version::to_string).collect::<Vec<_>>().join(", ");
        let advice = if near.is_empty() { near } else { format!("; it has {near}") };
        Self(format!("{source} has no Kubernetes {request}{advice}"))
    }
}

pub fn wants(origin: &Origin, kubernetes: Version) -> Wants {
    match origin.source {
        Source::Upstream => upstream::wants_above(kubernetes, &origin.floors),
        Source::Packages => packages::wants(kubernetes),
    }
}

pub fn parts(release: &Release) -> BTreeMap<Item, Part> {
    let programs =
        release.programs.iter().map(|(name, program)| (Item::Program(*name), Part::Program(program.clone())));
    let images = [(Item::Sandbox, &release.sandbox), (Item::Coredns, &release.coredns)];
    programs.chain(images.map(|(item, image)| (item, Part::Image(image.clone())))).collect()
}

impl Artifacts {
    /// A minor gives the source's newest patch or, when the source cannot say, the newest one in the cache.
    pub async fn resolve(&self, origin: &Origin, request: VersionRequest) -> Result<Version> {
        if let Some(bundle) = &origin.bundle {
            return bundle.resolve(request);
        }
        if let Some(version) = request.exact() {
            return Ok(version);
        }
        let newest = match origin.source {
            Source::Upstream => upstream::newest(origin, request).await,
            Source::Packages => packages::newest(&self.store, request).await,
        };
        newest.or_else(|error| match error.is::<Lacking>() {
            true => Err(error),
            false => self.newest_cached(origin, request).ok_or(error),
        })
    }

    fn newest_cached(&self, origin: &Origin, request: VersionRequest) -> Option<Version> {
        let whole = |arch| {
            let versions = Index::new(&self.store, origin, arch).kubernetes_versions();
            versions.filter(move |&version| self.cached_release(origin, version, arch).is_some())
        };
        [Arch::Amd64, Arch::Arm64].into_iter().flat_map(whole).filter(|&version| request.admits(version)).max()
    }

    /// The release, if all of it is in the cache and looks undamaged. Needs no network and hashes nothing.
    pub fn cached_release(&self, origin: &Origin, kubernetes: Version, arch: Arch) -> Option<Release> {
        if let Some(bundle) = &origin.bundle {
            let release = bundle.release(kubernetes, arch).ok()?;
            return parts(release).values().all(|part| self.store.is_intact(part)).then(|| release.clone());
        }
        let index = Index::new(&self.store, origin, arch);
        let (mut programs, mut images) = (BTreeMap::new(), BTreeMap::new());
        for (item, version) in wants(origin, kubernetes) {
            match index.get(item, version).filter(|part| self.store.is_intact(part))? {
                Part::Program(program) => _ = programs.insert(program.name, program),
                Part::Image(image) => _ = images.insert(item, image),
            }
        }
        let (sandbox, coredns) = (images.remove(&Item::Sandbox)?, images.remove(&Item::Coredns)?);
        Some(Release { kubernetes, arch, source: origin.source, programs, sandbox, coredns })
    }

    /// The release, after fetching whatever of it is missing or damaged.
    pub async fn release(&self, origin: &Origin, kubernetes: Version, arch: Arch) -> Result<Release> {
        if let Some(release) = self.cached_release(origin, kubernetes, arch) {
            return Ok(release);
        }
        if let Some(bundle) = &origin.bundle {
            let release = bundle.release(kubernetes, arch)?;
            return self.ensure_release(origin, release).await.map(|()| release.clone());
        }
        let _job = self.fill(origin, arch, wants(origin, kubernetes)).await?;
        self.cached_release(origin, kubernetes, arch).context("the cache changed while it was being filled")
    }

    /// Debian's, for a release whose own source has none.
    pub(crate) async fn nft(&self, arch: Arch) -> Result<Program> {
        let (item, mut wants) = (Item::Program(ProgramName::Nft), packages::wants(Version::default()));
        wants.retain(|wanted, _| *wanted == item);
        match self.fill(&Source::Packages.into(), arch, wants.clone()).await?.index.get(item, wants[&item]) {
            Some(Part::Program(program)) => Ok(program),
            _ => Err(anyhow!("the cache changed while it was being filled")),
        }
    }

    /// Fetches those of `wants` that are missing or damaged.
    async fn fill(&self, origin: &Origin, arch: Arch, mut wants: Wants) -> Result<Arc<Job>> {
        let lock = self.store.lock(FETCH_LOCK).await?;
        let index = Index::new(&self.store, origin, arch);
        let known = wants.iter().filter_map(|(&item, &version)| index.get(item, version));
        self.audit(known.filter(|part| !self.store.is_intact(part)).collect()).await?;
        wants.retain(|&item, &mut version| !index.get(item, version).is_some_and(|part| self.store.is_intact(&part)));
        self.fetch(origin, arch, wants, lock).await
    }

    /// Hashes every part of a release in full, and fetches the damaged ones again.
    pub async fn verify(&self, origin: &Origin, release: &Release) -> Result<()> {
        let lock = self.store.lock(FETCH_LOCK).await?;
        self.audit(parts(release).into_values().collect()).await?;
        self.restore(origin, release, lock).await?;
        parts(release).values().try_for_each(|part| self.require(part))
    }

    /// One of a release's programs, with exactly the pinned digest.
    pub async fn program(&self, origin: &Origin, release: &Release, name: ProgramName) -> Result<Cached> {
        let program = release.programs.get(&name).with_context(|| format!("the release has no {name}"))?;
        self.ensure(origin, release, &Part::Program(program.clone())).await?;
        self.store.program(program).with_context(|| format!("{name} changed in the cache while it was in use"))
    }

    /// The archive of one of a release's images, with exactly the pinned digest.
    pub async fn image(&self, origin: &Origin, release: &Release, image: &Image) -> Result<PathBuf> {
        let part = Part::Image(image.clone());
        self.ensure(origin, release, &part).await?;
        Ok(self.store.archive(&part))
    }

    pub(crate) async fn ensure_release(&self, origin: &Origin, release: &Release) -> Result<()> {
        for part in parts(release).values() {
            self.ensure(origin, release, part).await?;
        }
        Ok(())
    }

    async fn ensure(&self, origin: &Origin, release: &Release, part: &Part) -> Result<()> {
        if self.store.is_intact(part) {
            return Ok(());
        }
        let lock = self.store.lock(FETCH_LOCK).await?;
        if !self.store.is_intact(part) {
            self.audit(self.missing(release).into_values().collect()).await?;
        }
        if !self.store.is_intact(part) {
            // Whoever needs one part soon needs the others, and one package holds several.
            self.restore(origin, release, lock).await?;
        }
        self.require(part)
    }

    fn substitute(&self, part: &Part) -> Option<Unobtainable> {
        self.substitutes.lock().expect("no holder panics").get(part.digest()).cloned()
    }

    fn missing(&self, release: &Release) -> BTreeMap<Item, Part> {
        let mut parts = parts(release);
        parts.retain(|_, part| !self.store.is_intact(part) && self.substitute(part).is_none());
        parts
    }

    fn require(&self, part: &Part) -> Result<()> {
        match self.substitute(part) {
            _ if self.store.is_intact(part) => Ok(()),
            Some(substitute) => Err(substitute.into()),
            None => Err(anyhow!("digest {:.16} is neither in the cache nor in the release", part.digest())),
        }
    }

    /// Fetches the pinned versions of a release's missing parts, and notes those that come out different.
    async fn restore(&self, origin: &Origin, release: &Release, lock: File) -> Result<()> {
        let missing = self.missing(release);
        let label = |item: Item, part: &Part| format!("{item} {}", part.version());
        let substitutes = if let Some(bundle) = &origin.bundle {
            let parts = missing.into_iter().map(|(item, part)| (label(item, &part), part));
            self.unpack_parts(bundle, parts.collect(), lock).await?
        } else {
            let origin = Origin { source: release.source, ..origin.clone() };
            let wants = missing.iter().map(|(&item, part)| (item, part.version())).collect();
            let job = self.fetch(&origin, release.arch, wants, lock).await?;
            let substitute = |(item, part): (Item, Part)| {
                let found = job.index.get(item, part.version()).with_context(|| format!("the source has no {item}"))?;
                Ok(Unobtainable::replaced(label(item, &part), part.digest().into(), found.digest()))
            };
            missing
                .into_iter()
                .filter(|(_, part)| !self.store.is_intact(part))
                .map(substitute)
                .collect::<Result<_>>()?
        };
        let by_digest = substitutes.into_iter().map(|substitute| (substitute.pinned.clone(), substitute));
        self.substitutes.lock().expect("no holder panics").extend(by_digest);
        Ok(())
    }

    async fn audit(&self, parts: Vec<Part>) -> Result<()> {
        let audit = |part| {
            let store = self.store.clone();
            blocking(move || store.audit(&part))
        };
        try_join_all(parts.into_iter().map(audit)).await.map(drop)
    }

    async fn fetch(&self, origin: &Origin, arch: Arch, wants: Wants, lock: File) -> Result<Arc<Job>> {
        let job = Arc::new(Job {
            arch,
            wants,
            progress: self.progress.clone(),
            scratch: self.store.draft()?,
            store: self.store.clone(),
            index: Index::new(&self.store, origin, arch),
            _lock: lock,
        });
        match origin.source {
            Source::Upstream => upstream::fetch(origin, &job).await?,
            Source::Packages => packages::fetch(&job).await?,
        }
        Ok(job)
    }
}
