//! The real conda-forge and Debian, through their clients.

use std::process::Command;

use skeg_protocol::ProgramName;
use skeg_spec::{Arch, DEFAULT_VERSION, Source};

use crate::site::{assert_fails, cache_in, read};

#[tokio::test]
async fn every_program_runs_and_an_empty_cache_elsewhere_gets_the_same_digests() {
    let folder = tempfile::tempdir().unwrap();
    let artifacts = cache_in(folder.path());
    let release = artifacts.release(&Source::Packages.into(), DEFAULT_VERSION, Arch::NATIVE).await.unwrap();
    for (&name, program) in &release.programs {
        let executable = if name == ProgramName::CniPlugins { "ptp".into() } else { name.to_string() };
        let cached = artifacts.program(&Source::Packages.into(), &release, name).await.unwrap();
        let link = folder.path().join(&executable);
        std::os::unix::fs::symlink(cached.folder.join("bin").join(executable), &link).unwrap();
        let arguments: &[_] = if name == ProgramName::Kubectl { &["version", "--client"] } else { &["--version"] };
        let output = Command::new(link).args(arguments).env_clear().output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        // conda-forge's plug-ins are built without a version.
        let expected = if name == ProgramName::CniPlugins { "CNI ptp".into() } else { program.version.to_string() };
        assert!(output.status.success() && said.contains(&expected), "{name}: {said}");
    }
    let nft = artifacts.program(&Source::Packages.into(), &release, ProgramName::Nft).await.unwrap();
    assert!(read(nft.folder.join("share/protocols")).contains("\ntcp\t6"));

    cache_in(&folder.path().join("a teammate's cache")).verify(&Source::Packages.into(), &release).await.unwrap();
}

#[tokio::test]
async fn a_minor_resolves_and_an_absent_version_gets_the_near_ones() {
    let folder = tempfile::tempdir().unwrap();
    let artifacts = cache_in(folder.path());
    let newest = artifacts.resolve(&Source::Packages.into(), "1.34".parse().unwrap()).await.unwrap();
    assert!(newest.minor == 34 && newest >= DEFAULT_VERSION, "{newest}");
    let absent = artifacts.release(&Source::Packages.into(), "1.34.99".parse().unwrap(), Arch::NATIVE).await;
    assert_fails(absent, "conda-forge has no Kubernetes 1.34.99; it has 1.");
}
