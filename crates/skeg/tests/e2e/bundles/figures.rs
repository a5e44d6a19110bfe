//! Measurements, for a release build on a quiet machine. They print their figures, and assert no duration.

use serde_json::json;
use skeg_artifacts::{ImageContents, pack_image};
use skeg_spec::Arch;

use crate::lab::{self, Command, Hosts, Lab, SKEG};

/// The seconds that a script takes with its writes on disk, and the most memory that it holds, in MiB.
fn measure(lab: &Lab, script: &str) -> (f64, u64) {
    lab.sh("sync").quiet().ok();
    let timed = Command::new("/usr/bin/time").arg("--format=%e %M").words("--output=measured sh -ec");
    timed.arg(format!("{script}; sync")).ok();
    let measured = std::fs::read_to_string(lab.path("measured")).unwrap();
    let (seconds, kibibytes) = measured.trim().split_once(' ').unwrap();
    (seconds.parse().unwrap(), kibibytes.parse::<u64>().unwrap() / 1024)
}

#[test]
#[ignore = "a measurement"]
fn two_gibibytes_against_tar_with_zstd() {
    lab::run(Hosts::none(), |lab| {
        let mebibytes = std::env::var("BUNDLE_MIB").unwrap_or("2048".into());
        // Random, as compressed layers are.
        lab.sh(&format!("head -c {mebibytes}M /dev/urandom >ballast")).ok();
        let (name, files) = ("example.com/large:1".into(), [("/ballast".into(), lab.path("ballast"))].into());
        let contents = ImageContents { name, arch: Arch::NATIVE, files, entrypoint: Vec::new(), user: None };
        pack_image(&contents, &lab.path("large.tar")).unwrap();
        lab.sh("rm ballast && mkdir open").ok();
        let mut cluster = lab.local_cluster("prod", 1, 0);
        cluster.set("artifacts.images", json!(["large.tar"])).set("artifacts.bundle", "prod.tar.zst");

        let compare = |what: &str, ours: &str, theirs: &str| {
            let ((ours, memory), (theirs, _)) = (measure(lab, ours), measure(lab, theirs));
            println!("figure: {what} {ours:.1} s in {memory} MiB, tar {theirs:.1} s, ratio {:.2}", ours / theirs);
            memory
        };
        lab.sh(&format!("{SKEG} bundle create -f prod.yaml --to first && tar -C open -xf first && rm first")).ok();
        // So that its digest is not remembered.
        lab.sh("touch large.tar").ok();
        let create = format!("{SKEG} bundle create -f prod.yaml --to prod.tar.zst");
        let creating = compare("create", &create, "tar --zstd -cf plain.tar.zst open");
        lab.sh("rm -r large.tar plain.tar.zst open/*").ok();
        let verifying = compare("verify", &format!("{SKEG} bundle verify prod.tar.zst"), "tar -tf prod.tar.zst");
        let plan = format!("SKEG_CACHE=far-cache {SKEG} plan -f prod.yaml");
        let unpacking = compare("check, unpack and plan", &plan, "tar -C open -xf prod.tar.zst");
        assert!(creating.max(verifying).max(unpacking) < 100);
    });
}
