//! Downloading from a mirror with the official layout.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use skeg_artifacts::mirror::Fault;
use skeg_artifacts::{Origin, Unobtainable, Unreachable, download_program};
use skeg_protocol::ProgramName;
use skeg_spec::{Arch, Proxy, Source};

use crate::site::{ARCH, NEW, OLD, Site, assert_fails, read};

/// Only root could listen on this port, and nothing does.
const CLOSED: &str = "http://127.0.0.1:1";

#[tokio::test]
async fn a_release_arrives_whole_and_is_then_read_from_the_cache() {
    let site = Site::new();
    assert_eq!(site.artifacts.cached_release(&site.origin, NEW, ARCH), None);
    let release = site.release().await.unwrap();
    assert_eq!(release.programs.len(), 10);
    assert_eq!(release.sandbox.reference, "registry.k8s.io/pause:3.10.1");
    assert_eq!(release.coredns.reference, "registry.k8s.io/coredns/coredns:v1.12.1");
    site.server.take_requests();

    for (name, executable) in
        [(ProgramName::Etcd, "etcdutl"), (ProgramName::CniPlugins, "ptp"), (ProgramName::Runc, "runc")]
    {
        let path =
            site.artifacts.program(&site.origin, &release, name).await.unwrap().folder.join("bin").join(executable);
        assert_eq!(read(&path), format!("{executable} first"));
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o755);
    }
    let image = site.artifacts.image(&site.origin, &release, &release.coredns).await.unwrap();
    assert!(read(image).contains("coredns first"));
    assert_eq!(site.release().await.unwrap(), release);
    assert_eq!(site.server.take_requests(), [""; 0]);

    let progress = site.progress.lock().unwrap();
    let last = progress.iter().rfind(|step| step.item == "kubelet 1.34.3").unwrap();
    assert_eq!((last.done, last.total, last.finished), (13, Some(13), true));
}

#[tokio::test]
async fn a_file_with_a_bad_checksum_is_refused_and_not_cached() {
    let site = Site::new();
    fs::write(site.kubelet_on_mirror(), "tampered").unwrap();
    assert_fails(site.release().await, "amd64/kubelet: its checksum is");
    site.publish(NEW, "first");
    assert_eq!(read(site.kubelet(&site.release().await.unwrap()).await.folder.join("bin/kubelet")), "kubelet first");
}

#[tokio::test]
async fn an_image_whose_blobs_or_manifest_do_not_match_their_digests_is_refused() {
    for (kind, expected) in [("blobs", "its checksum is"), ("manifests", "its manifest does not have the digest")] {
        let site = Site::new();
        let files = fs::read_dir(site.path("mirror/v2/pause").join(kind)).unwrap().flatten();
        for file in files.filter(|file| file.file_name().to_string_lossy().starts_with("sha256:")) {
            fs::write(file.path(), "{}").unwrap();
        }
        assert_fails(site.release().await, expected);
    }
}

#[tokio::test]
async fn an_image_for_another_architecture_is_refused() {
    let site = Site::new();
    let list = site.path("mirror/v2/pause/manifests/3.10.1");
    fs::write(&list, read(&list).replace("amd64", "s390x")).unwrap();
    assert_fails(site.release().await, "pause:3.10.1: it is not built for amd64");
}

#[tokio::test]
async fn a_cut_download_and_a_busy_server_are_tried_again() {
    let site = Site::new();
    site.server.spoil("/kubelet", Fault::Cut);
    site.server.spoil("/SHA256SUMS", Fault::Status(503));
    let release = site.release().await.unwrap();
    assert_eq!(read(site.kubelet(&release).await.folder.join("bin/kubelet")), "kubelet first");
    assert_eq!(site.server.take_requests().iter().filter(|path| path.ends_with("/kubelet")).count(), 2);
}

#[tokio::test]
async fn a_refusal_names_the_file_and_not_the_password() {
    let mut site = Site::new();
    site.origin.mirror = Some(site.server.url().replace("//", "//user:hunter2@"));
    site.server.spoil("/kubelet", Fault::Status(403));
    let error = site.release().await.unwrap_err();
    let text = format!("{error:#}");
    assert!(text.contains("amd64/kubelet") && text.contains("403") && !text.contains("hunter2"), "{text}");
    assert!(!error.is::<Unreachable>());
}

#[tokio::test]
async fn an_endless_checksum_list_is_refused() {
    let site = Site::new();
    fs::write(site.kubelet_on_mirror().with_extension("sha256"), vec![b'0'; 5 << 20]).unwrap();
    assert_fails(site.release().await, "it is larger than 4 MiB");
}

#[tokio::test]
async fn a_site_that_takes_no_connection_is_unreachable() {
    let site = Site::new();
    let origin = Origin { mirror: Some(CLOSED.into()), ..Source::Upstream.into() };
    assert!(site.artifacts.release(&origin, NEW, ARCH).await.unwrap_err().is::<Unreachable>());
    assert!(site.artifacts.resolve(&origin, "1.34".parse().unwrap()).await.unwrap_err().is::<Unreachable>());
    assert_eq!(site.artifacts.resolve(&origin, NEW.into()).await.unwrap(), NEW);
}

#[tokio::test]
async fn a_minor_is_the_newest_patch_there_or_else_the_newest_cached() {
    let site = Site::new();
    site.release().await.unwrap();
    site.publish("1.34.10".parse().unwrap(), "first");
    let resolve = || site.artifacts.resolve(&site.origin, "1.34".parse().unwrap());
    assert_eq!(resolve().await.unwrap().to_string(), "1.34.10");
    site.server.spoil("stable-1.34.txt", Fault::Status(403));
    assert_eq!(resolve().await.unwrap(), NEW);
}

#[tokio::test]
async fn a_version_that_is_not_there_gets_the_near_ones() {
    let site = Site::new();
    site.publish(OLD, "first");
    let patch = site.artifacts.release(&site.origin, "1.34.99".parse().unwrap(), ARCH).await;
    assert_fails(patch, "upstream has no Kubernetes 1.34.99; it has 1.33.4, 1.34.3");
    let minor = site.artifacts.resolve(&site.origin, "1.35".parse().unwrap()).await;
    assert_fails(minor, "upstream has no Kubernetes 1.35; it has 1.33.4, 1.34.3");
}

#[tokio::test]
async fn a_node_downloads_the_pinned_program_through_its_proxy() {
    let site = Site::new();
    let etcd = site.release().await.unwrap().programs[&ProgramName::Etcd].clone();
    site.server.take_requests();
    let mut proxy = Proxy { http: Some(site.server.url()), ..Proxy::default() };
    download_program(&etcd, ARCH, Some(CLOSED.into()), &proxy, &site.path("node/etcd")).await.unwrap();
    assert_eq!(read(site.path("node/etcd/bin/etcdctl")), "etcdctl first");
    assert!(site.server.take_requests()[0].starts_with(&format!("{CLOSED}/github.com/")));

    proxy.no_proxy.push("127.0.0.0/8".into());
    let direct = download_program(&etcd, ARCH, Some(CLOSED.into()), &proxy, &site.path("node/other")).await;
    assert!(direct.unwrap_err().is::<Unreachable>());
}

#[tokio::test]
async fn a_node_keeps_nothing_of_a_program_with_another_digest() {
    let site = Site::new();
    let kubelet = site.release().await.unwrap().programs[&ProgramName::Kubelet].clone();
    site.publish(NEW, "second");
    let (mirror, destination) = (site.origin.mirror.clone(), site.path("node/kubelet"));
    let result = download_program(&kubelet, Arch::Amd64, mirror, &Proxy::default(), &destination).await;
    assert!(result.unwrap_err().is::<Unobtainable>());
    assert_eq!(fs::read_dir(site.path("node")).unwrap().count(), 0);
}
