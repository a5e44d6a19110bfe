//! The `upstream` source, with a mirror that serves real programs in the official layout.

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use skeg_artifacts::{Artifacts, mirror};
use skeg_spec::DEFAULT_VERSION;

use crate::lab::{self, Command, Hosts};

/// The first call has to come before the lab closes the network.
pub fn mirror_folder() -> PathBuf {
    let script = r#"source "$0" && printf %s "$SKEG_CACHE""#;
    let cache = Command::new("bash").arg("-c").arg(script).arg(lab::script("common.sh")).quiet().ok();
    let artifacts = Artifacts::new(cache.into(), Arc::new(drop));
    tokio::runtime::Runtime::new().unwrap().block_on(mirror::from_packages(&artifacts, DEFAULT_VERSION)).unwrap()
}

#[test]
fn a_cluster_is_made_from_a_mirror_by_a_host_that_downloads_for_itself() {
    let folder = mirror_folder();
    lab::run(Hosts::count(1), |lab| {
        let server = mirror::Server::start(folder, ([10, 77, 0, 1], 0).into()).unwrap();
        let mut cluster = lab.ssh_cluster("test", &[1], &[]);
        cluster.set("version", format!("1.{}", DEFAULT_VERSION.minor)).set("artifacts.source", "upstream");
        cluster.set("artifacts.mirror", server.url()).set("artifacts.downloadOnHosts", json!(true));
        let cache = lab.path("cache");
        let kubelets = || server.take_requests().into_iter().filter(|it| it.ends_with("/kubelet")).collect::<Vec<_>>();
        let kubelet = format!("/dl.k8s.io/release/v{DEFAULT_VERSION}/bin/linux/{}/kubelet", skeg_spec::Arch::NATIVE);

        // A request to a proxy names the whole URL.
        lab.skeg("fetch -f").arg(cluster.file()).env("SKEG_CACHE", &cache).env("HTTP_PROXY", server.url()).ok();
        assert_eq!(kubelets(), [format!("{}{kubelet}", server.url())]);

        cluster.apply().env("SKEG_CACHE", &cache).ok();
        cluster.usable(1);
        assert_eq!(kubelets(), [kubelet]);
    });
}
