//! Which programs a round of the loop installs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use skeg_artifacts::{Origin, Registries, Unreachable};
use skeg_plan::{Course, Level, Versions};
use skeg_protocol::{Image, Program, ProgramName, Release};
use skeg_spec::{Arch, Cluster, Component, Source, Version, VersionRequest};

use crate::Engine;
use crate::record::Record;

/// The Kubernetes versions of one round.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub control_plane: Level,
    /// Of everything else. In a trial it stays behind.
    pub nodes: Version,
    /// Of what is installed before the API servers have moved on.
    pub first: Version,
    pub later_minors: Vec<u32>,
}

/// Whether a release that is not in the cache is fetched, or only assumed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fetch {
    Yes,
    No,
}

impl Stage {
    pub fn of(version: Version) -> Self {
        Self { control_plane: Level::of(version), nodes: version, first: version, later_minors: Vec::new() }
    }

    /// The Kubernetes release that a component comes from, and what it emulates.
    pub fn level(&self, component: Component) -> Level {
        match component {
            Component::ApiServer | Component::ControllerManager | Component::Scheduler => self.control_plane,
            _ => Level::of(self.nodes),
        }
    }

    /// For the nodes of a pool that goes no further than `held`.
    pub fn capped(&self, held: Option<Version>) -> Self {
        let cap = |version: Version| held.map_or(version, |held| version.min(held));
        Self { nodes: cap(self.nodes), first: cap(self.first), ..self.clone() }
    }

    pub fn first_level(&self, component: Component) -> Level {
        if self.first == self.nodes { self.level(component) } else { Level::of(self.first) }
    }
}

impl Record {
    /// The version at which it stays, whatever the control plane's.
    pub fn held_version(&self, member: &skeg_render::Member) -> Option<Version> {
        self.pool_version(&member.pool).into_iter().chain(self.lifelong_version(member)).min()
    }

    pub fn pool_version(&self, name: &str) -> Option<Version> {
        self.spec().workers.iter().find(|pool| pool.name == name)?.version?.exact()
    }

    pub fn origin(&self) -> Origin {
        Origin {
            source: self.source.unwrap_or(Source::Upstream),
            mirror: self.spec().artifacts.mirror.clone(),
            registries: Registries::new(self.spec(), &self.inputs),
            bundle: self.bundle.clone(),
            floors: self.adopted.clone().unwrap_or_default(),
        }
    }

    pub fn brings_nft(&self) -> bool {
        self.source == Some(Source::Packages) || self.bundle.as_ref().is_some_and(|bundle| bundle.contents.has_nft())
    }

    /// The architectures to fetch for, with no host asked.
    pub fn likely_arches(&self) -> BTreeSet<Arch> {
        let named = self.spec().artifacts.node_binaries.keys().copied();
        let hosted = self.spec().control_plane.hosted.iter().map(skeg_spec::Hosted::arch);
        let machines = self.spec().pools().flat_map(|pool| pool.machine_overrides.values().chain([pool.machine]));
        let others = named
            .chain(hosted)
            .chain(machines.filter_map(|machine| machine.arch))
            .chain(self.releases.iter().map(|release| release.arch));
        self.bundle.as_ref().map_or_else(|| others.chain([Arch::NATIVE]).collect(), |bundle| bundle.contents.arches())
    }

    pub fn release(&self, version: Version, arch: Arch) -> Result<&Release> {
        let wanted = (version, arch, self.origin().source);
        let found = self.releases.iter().find(|release| (release.kubernetes, release.arch, release.source) == wanted);
        found.with_context(|| format!("Kubernetes {version} for {arch} is not in the record"))
    }
}

impl Engine {
    /// The record as `apply` of this file would begin with it, with no host asked.
    pub(crate) async fn intended(&self, cluster: &Cluster) -> Result<Record> {
        let mut record = self.read(&cluster.metadata.name).await?.map_or_else(|| Record::new(cluster), Ok)?;
        self.intend(&mut record, cluster).await?;
        self.resolve(&mut record).await.map(|()| record)
    }

    /// Pins and answers the releases from the running version to the file's.
    pub(crate) async fn pin_path(&self, record: &mut Record, arches: &BTreeSet<Arch>) -> Result<Vec<Release>> {
        let running = Vec::from_iter(record.settled);
        let api_servers = running.iter().copied().map(Level::of).collect();
        let course = skeg_plan::course(&Versions { api_servers, ..Versions::default() }, record.version, false)?;
        self.stage(record, &course, &running, arches, Fetch::Yes).await?;
        let source = record.origin().source;
        let is_on_path = |release: &&Release| {
            release.kubernetes.minor >= course.oldest && release.source == source && arches.contains(&release.arch)
        };
        Ok(record.releases.iter().filter(is_on_path).cloned().collect())
    }

    /// Resolves the file's version, once: a minor keeps the patch that it first resolved to.
    pub(crate) async fn resolve(&self, record: &mut Record) -> Result<()> {
        let Some(request) = record.spec().version else { return Ok(()) };
        if record.serial == 0 || !request.admits(record.version) {
            let settled = record.settled.filter(|settled| request.admits(*settled));
            record.version = match settled {
                Some(version) => version,
                None => {
                    self.with_fallback(record, async |origin| self.artifacts.resolve(&origin, request).await).await?
                }
            };
        }
        Ok(())
    }

    /// Pins every release on the way, so that a path that cannot be walked is found before the first step.
    pub(crate) async fn stage(
        &self,
        record: &mut Record,
        course: &Course,
        running: &[Version],
        arches: &BTreeSet<Arch>,
        fetch: Fetch,
    ) -> Result<Stage> {
        let mut versions = Vec::new();
        for minor in [course.oldest, course.emulates.unwrap_or(course.minor), course.minor].iter().chain(&course.later)
        {
            let known = running.iter().copied().chain(record.settled).filter(|version| version.minor == *minor).max();
            let pinned = record
                .releases
                .iter()
                .map(|release| release.kubernetes)
                .filter(|version| version.minor == *minor)
                .max();
            let version = match known.or(pinned) {
                _ if *minor == record.version.minor => record.version,
                Some(version) => version,
                None => self.artifacts.resolve(&record.origin(), VersionRequest { minor: *minor, patch: None }).await?,
            };
            for &arch in arches {
                self.pin(record, version, arch, fetch).await?;
            }
            versions.push(version);
        }
        let of_pools = record.spec().workers.iter().filter_map(|pool| pool.version?.exact());
        for held in
            of_pools.chain(record.members.iter().filter_map(|it| record.held_version(it))).collect::<BTreeSet<_>>()
        {
            for &arch in arches {
                self.pin(record, held, arch, fetch).await?;
            }
        }
        let control_plane = Level { version: versions[2], emulates: course.emulates };
        Ok(Stage { control_plane, nodes: versions[1], first: versions[0], later_minors: course.later.clone() })
    }

    pub(crate) async fn pin(&self, record: &mut Record, version: Version, arch: Arch, fetch: Fetch) -> Result<()> {
        if record.release(version, arch).is_ok() {
            return Ok(());
        }
        let release = match self.artifacts.cached_release(&record.origin(), version, arch) {
            Some(release) => release,
            None if fetch == Fetch::No => match &record.bundle {
                Some(bundle) => bundle.release(version, arch)?.clone(),
                None => assumed(record, version, arch),
            },
            None => {
                self.with_fallback(record, async |origin| self.artifacts.release(&origin, version, arch).await).await?
            }
        };
        record.source = Some(release.source);
        record.releases.push(release);
        Ok(())
    }

    /// Only a local cluster that names no source may turn from an unreachable upstream to packages.
    async fn with_fallback<T>(&self, record: &mut Record, work: impl AsyncFn(Origin) -> Result<T>) -> Result<T> {
        let spec = record.spec();
        let may_fall_back = record.source.is_none() && spec.provider.is_local() && spec.artifacts.mirror.is_none();
        match work(record.origin()).await {
            Err(error) if may_fall_back && error.is::<Unreachable>() => {
                self.notice("the upstream release sites are out of reach; using the `packages` source instead");
                record.source = Some(Source::Packages);
                work(record.origin()).await
            }
            outcome => outcome,
        }
    }
}

/// A stand-in for a plan that may not download: Kubernetes at `version`, and all else as it is now.
fn assumed(record: &Record, version: Version, arch: Arch) -> Release {
    use ProgramName::*;
    let unknown = |name, version| (name, Program { name, version, digest: "unfetched".into() });
    let image = Image { reference: "unfetched".into(), version: Version::default(), digest: "unfetched".into() };
    let source = record.origin().source;
    let programs = [Etcd, Containerd, Runc, CniPlugins].map(|name| unknown(name, Version::default())).into();
    let blank = Release { kubernetes: version, arch, source, programs, sandbox: image.clone(), coredns: image };
    let mut release = record.settled.and_then(|settled| record.release(settled, arch).ok()).cloned().unwrap_or(blank);
    release.kubernetes = version;
    release.programs.extend(
        [KubeApiserver, KubeControllerManager, KubeScheduler, Kubelet, KubeProxy, Kubectl]
            .map(|name| unknown(name, version)),
    );
    release
}
