//! Damage, pinned digests and shared use.

use std::fs::{self, File};
use std::path::Path;
use std::time::SystemTime;

use futures::future::try_join_all;
use skeg_artifacts::Unobtainable;
use skeg_protocol::{ProgramName, sha256};

use crate::site::{ARCH, NEW, OLD, Site, cache_in, read};

fn set_modified(path: &Path, time: SystemTime) {
    File::open(path).unwrap().set_modified(time).unwrap();
}

#[tokio::test]
async fn each_kind_of_damage_is_seen_and_only_that_program_is_fetched_again() {
    let site = Site::new();
    let release = site.release().await.unwrap();
    let cached = site.kubelet(&release).await;
    let kubelet = cached.folder.join("bin/kubelet");
    let damages: [&dyn Fn() -> std::io::Result<()>; 6] = [
        &|| fs::write(&kubelet, "short"),
        &|| fs::remove_file(&kubelet),
        &|| fs::set_permissions(&kubelet, std::os::unix::fs::PermissionsExt::from_mode(0o644)),
        &|| fs::write(cached.folder.join("bin/stray"), ""),
        &|| fs::write(&cached.archive, ""),
        &|| fs::write(format!("{}.json", cached.folder.display()), "{"),
    ];
    for damage in damages {
        damage().unwrap();
        site.server.take_requests();
        assert_eq!(site.artifacts.cached_release(&site.origin, NEW, ARCH), None);
        assert_eq!(site.release().await.unwrap(), release);
        assert_eq!(read(&kubelet), "kubelet first");
        assert_eq!(site.server.take_requests().len(), 2, "the file and its checksum");
    }
}

#[tokio::test]
async fn verifying_finds_damage_that_left_size_and_time_alone() {
    let site = Site::new();
    let release = site.release().await.unwrap();
    let kubelet = site.kubelet(&release).await.folder.join("bin/kubelet");
    let image = site.artifacts.image(&site.origin, &release, &release.sandbox).await.unwrap();
    for path in [&kubelet, &image] {
        let modified = fs::metadata(path).unwrap().modified().unwrap();
        fs::write(path, read(path).replace("first", "wrong")).unwrap();
        set_modified(path, modified);
    }
    site.artifacts.verify(&site.origin, &release).await.unwrap();
    assert_eq!(read(kubelet), "kubelet first");
    assert_eq!(sha256(read(image)), release.sandbox.digest);
}

#[tokio::test]
async fn a_copied_cache_works_without_the_source() {
    let site = Site::new();
    let release = site.release().await.unwrap();
    set_modified(&site.kubelet(&release).await.folder.join("bin/kubelet"), SystemTime::UNIX_EPOCH);
    fs::remove_dir_all(site.path("mirror")).unwrap();
    assert_eq!(site.release().await.unwrap(), release);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_users_of_an_empty_cache_get_the_pinned_digests_from_one_download() {
    let site = Site::new();
    let release = site.release().await.unwrap();
    let downloads = site.server.take_requests().len();
    let uses = release.programs.keys().cycle().take(40).map(|&name| {
        let (artifacts, origin, release) = (cache_in(&site.path("teammate")), site.origin.clone(), release.clone());
        tokio::spawn(async move {
            assert_eq!(artifacts.program(&origin, &release, name).await.unwrap().program, release.programs[&name]);
            let image = artifacts.image(&origin, &release, &release.coredns).await.unwrap();
            assert_eq!(sha256(read(image)), release.coredns.digest);
        })
    });
    try_join_all(uses).await.unwrap();
    assert_eq!(site.server.take_requests().len(), downloads);
}

#[tokio::test]
async fn content_that_changed_at_the_source_is_unobtainable_and_asked_for_once() {
    let site = Site::new();
    let release = site.release().await.unwrap();
    site.publish(NEW, "second");
    let teammate = cache_in(&site.path("teammate"));
    let error = teammate.program(&site.origin, &release, ProgramName::Etcd).await.unwrap_err();
    assert_eq!(error.downcast_ref::<Unobtainable>().unwrap().pinned, release.programs[&ProgramName::Etcd].digest);
    site.server.take_requests();
    assert!(teammate.image(&site.origin, &release, &release.sandbox).await.unwrap_err().is::<Unobtainable>());
    assert!(teammate.verify(&site.origin, &release).await.unwrap_err().is::<Unobtainable>());
    assert_eq!(site.server.take_requests(), [""; 0]);
}

#[tokio::test]
async fn another_kubernetes_shares_the_programs_that_did_not_change() {
    let site = Site::new();
    let new = site.release().await.unwrap();
    site.publish(OLD, "second");
    let old = site.artifacts.release(&site.origin, OLD, ARCH).await.unwrap();
    assert_eq!(old.programs[&ProgramName::Containerd], new.programs[&ProgramName::Containerd]);
    assert_ne!(old.programs[&ProgramName::Kubelet].digest, new.programs[&ProgramName::Kubelet].digest);
}

#[tokio::test]
async fn what_one_mirror_gave_is_not_taken_for_another_origin() {
    let mut site = Site::new();
    site.release().await.unwrap();
    site.origin.mirror = None;
    assert_eq!(site.artifacts.cached_release(&site.origin, NEW, ARCH), None);
}

#[tokio::test]
async fn the_drafts_of_a_killed_run_are_cleared() {
    let site = Site::new();
    fs::create_dir_all(site.path("cache/v1/drafts/.draft-of-skeg-killed/files")).unwrap();
    site.release().await.unwrap();
    assert_eq!(fs::read_dir(site.path("cache/v1/drafts")).unwrap().count(), 0);
}

#[tokio::test]
async fn the_digest_of_a_file_follows_its_content() {
    let folder = tempfile::tempdir().unwrap();
    let (artifacts, file) = (cache_in(folder.path()), folder.path().join("app.tar"));
    for content in ["one", "one", "three"] {
        fs::write(&file, content).unwrap();
        for _ in 0..2 {
            assert_eq!(artifacts.file_digest(&file).await.unwrap(), sha256(content));
        }
    }
}
