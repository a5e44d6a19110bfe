//! A loopback mirror of tiny made-up programs, and an empty cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use skeg_artifacts::mirror::{Layout, Server};
use skeg_artifacts::{Artifacts, ImageContents, Origin, Progress, pack_image};
use skeg_protocol::{CNI_PLUGINS, ProgramName, Release};
use skeg_spec::{Arch, Source, Version};
use tempfile::TempDir;

pub const OLD: Version = Version::new(1, 33, 4);
pub const NEW: Version = Version::new(1, 34, 3);
pub const ARCH: Arch = Arch::Amd64;

pub struct Site {
    pub folder: TempDir,
    pub server: Server,
    pub origin: Origin,
    pub artifacts: Artifacts,
    pub progress: Arc<Mutex<Vec<Progress>>>,
}

impl Site {
    pub fn new() -> Self {
        skeg_pki::install_tls_provider();
        let folder = tempfile::tempdir().unwrap();
        let server = Server::start(folder.path().join("mirror"), ([127, 0, 0, 1], 0).into()).unwrap();
        let origin = Origin { mirror: Some(server.url()), ..Source::Upstream.into() };
        let progress = Arc::new(Mutex::new(Vec::new()));
        let seen = progress.clone();
        let artifacts = Artifacts::new(folder.path().join("cache"), Arc::new(move |it| seen.lock().unwrap().push(it)));
        let site = Self { folder, server, origin, artifacts, progress };
        site.publish(NEW, "first");
        site
    }

    pub fn publish(&self, kubernetes: Version, edition: &str) {
        self.publish_for(kubernetes, ARCH, edition);
    }

    /// Each executable holds its name and the edition.
    pub fn publish_for(&self, kubernetes: Version, arch: Arch, edition: &str) {
        use ProgramName::*;
        let programs = [
            Etcd,
            KubeApiserver,
            Containerd,
            Runc,
            CniPlugins,
            KubeControllerManager,
            KubeScheduler,
            Kubelet,
            KubeProxy,
            Kubectl,
        ];
        let bin = self.path("bin");
        fs::create_dir_all(&bin).unwrap();
        let others =
            ["etcdctl", "etcdutl", "containerd-shim-runc-v2", "ctr", "pause", "coredns"].into_iter().chain(CNI_PLUGINS);
        for name in programs.iter().map(ToString::to_string).chain(others.map(String::from)) {
            fs::write(bin.join(&name), format!("{name} {edition}")).unwrap();
        }
        let [sandbox, coredns] = ["pause", "coredns"].map(|name| {
            let archive = self.path(&format!("{name}.tar"));
            pack_image(&ImageContents { arch, ..image_of(&bin.join(name)) }, &archive).unwrap();
            archive
        });
        let executables = programs.map(|name| (name, bin.clone())).into();
        Layout { kubernetes, arch, executables, sandbox, coredns }.write(&self.path("mirror")).unwrap();
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    pub fn kubelet_on_mirror(&self) -> PathBuf {
        self.path(&format!("mirror/dl.k8s.io/release/v{NEW}/bin/linux/amd64/kubelet"))
    }

    pub async fn release(&self) -> Result<Release> {
        self.artifacts.release(&self.origin, NEW, ARCH).await
    }

    pub async fn kubelet(&self, release: &Release) -> skeg_artifacts::Cached {
        self.artifacts.program(&self.origin, release, ProgramName::Kubelet).await.unwrap()
    }
}

pub fn cache_in(folder: &Path) -> Artifacts {
    Artifacts::new(folder.to_owned(), Arc::new(drop))
}

pub fn image_of(program: &Path) -> ImageContents {
    ImageContents {
        name: "skeg.test/app".into(),
        arch: ARCH,
        files: [("/usr/bin/app".into(), program.to_owned())].into(),
        entrypoint: vec!["app".into()],
        user: None,
    }
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, expected: &str) {
    let error = format!("{:#}", result.err().expect("it should fail"));
    assert!(error.contains(expected), "{error}");
}
