//! skeg as a program for nodes. The test binary and `env` stand in for it.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::SystemTime;

use skeg_spec::{Arch, Version};

use crate::site::{assert_fails, cache_in};

const ENV: &str = "/usr/bin/env";
const FOREIGN: Arch = if cfg!(target_arch = "aarch64") { Arch::Amd64 } else { Arch::Arm64 };

#[tokio::test]
async fn the_running_binary_goes_as_it_is_to_a_host_that_can_run_it() {
    let folder = tempfile::tempdir().unwrap();
    let artifacts = cache_in(folder.path());
    let cached = artifacts.skeg(Arch::NATIVE, None, Some(Version::new(2, 99, 0))).await.unwrap();
    assert!(fs::read(cached.folder.join("bin/skeg")).unwrap() == fs::read(std::env::current_exe().unwrap()).unwrap());
    assert_eq!(artifacts.skeg(Arch::NATIVE, None, None).await.unwrap().program, cached.program);
}

#[tokio::test]
async fn for_an_older_c_library_it_runs_with_nothing_of_the_hosts() {
    let folder = tempfile::tempdir().unwrap();
    let artifacts = cache_in(&folder.path().join("a cache"));
    let cached = artifacts.skeg(Arch::NATIVE, Some(Path::new(ENV)), Some(Version::new(2, 3, 0))).await.unwrap();
    let link = folder.path().join("link");
    std::os::unix::fs::symlink(cached.folder.join("bin/skeg"), &link).unwrap();

    let output = Command::new(link).env_clear().env("LD_DEBUG", "libs").arg("SAID=two words").output().unwrap();
    let (printed, log) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
    assert!(printed.contains("SAID=two words\n"), "{printed}");
    assert!(printed.contains(&format!("SKEG_PROGRAM={}/bin/skeg\n", cached.folder.display())), "{printed}");
    let last_libc = log.lines().rfind(|line| line.contains("calling init") && line.contains("libc.so")).unwrap();
    assert!(last_libc.contains(&cached.folder.display().to_string()), "{last_libc}");
}

#[tokio::test]
async fn a_binary_that_does_not_fit_is_refused_with_the_field_to_set() {
    let folder = tempfile::tempdir().unwrap();
    let (artifacts, script) = (cache_in(folder.path()), folder.path().join("script"));
    fs::write(&script, "#!/bin/sh\n").unwrap();
    assert_fails(artifacts.skeg(FOREIGN, None, None).await, &format!("`artifacts.nodeBinaries.{FOREIGN}`"));
    assert_fails(artifacts.skeg(FOREIGN, Some(Path::new(ENV)), None).await, "which is not built for");
    assert_fails(artifacts.skeg(Arch::NATIVE, Some(&script), None).await, "is not a Linux program");
}

#[tokio::test]
async fn old_builds_do_not_pile_up() {
    let folder = tempfile::tempdir().unwrap();
    let (artifacts, binary) = (cache_in(folder.path()), folder.path().join("skeg"));
    let mut folders = Vec::new();
    for build in 1..=12 {
        fs::write(&binary, [fs::read(ENV).unwrap(), vec![0; build]].concat()).unwrap();
        let cached = artifacts.skeg(Arch::NATIVE, Some(&binary), None).await.unwrap();
        let entry = File::open(format!("{}.json", cached.folder.display())).unwrap();
        entry.set_modified(SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(build as u64)).unwrap();
        folders.push(cached.folder);
    }
    let kept: Vec<_> = folders.iter().map(|folder| folder.exists()).collect();
    assert_eq!(kept, [[false; 4], [true; 4], [true; 4]].concat());
}
