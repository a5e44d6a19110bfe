//! The controller at work in the emulated clouds, with only a resource's own credentials.

use serde_json::json;

use super::Fleet;
use crate::clouds::emulated::{Aws, Hetzner, Service};
use crate::clouds::site::Site;
use crate::lab::{self, Command, Hosts, Lab, eventually};

fn whole_life<S: Service>(lab: &Lab, field: &str, credentials: &str) {
    let (site, fleet) = (Site::<S>::new(lab, 1, 1), Fleet::on(lab, &lab.local_cluster("management", 1, 0)));
    let with_other_credentials = |command: Command| {
        site.signed_in(command).env("HCLOUD_TOKEN", "another").env("AWS_ACCESS_KEY_ID", "not usable")
    };
    let _controller = fleet.start_controller(|command| with_other_credentials(command).words("--interval 3s"));
    lab.write("account", credentials);
    lab.write("routes", "Host *\n  ConnectTimeout 20\n");
    fleet.kubectl("create secret generic cloud --from-file=account --from-file=routes").ok();
    let [account, routes] = ["account", "routes"].map(|key| json!({"name": "cloud", "key": key}));
    let mut settings = json!({"range": "10.77.0.0/16", field: account, "ssh": {"configFileSecretRef": routes}});
    if S::PROVIDER == "aws" {
        settings["region"] = Aws::REGION.into();
    }
    let workers = json!([{"name": "general", "replicas": 1}]);
    fleet.declare(&[("prod", json!({"version": "1.34.3", "provider": {S::PROVIDER: settings}, "workers": workers}))]);
    fleet.await_state("prod", "Ready");
    assert_eq!(site.running(), "control-plane-1 general-1");

    fleet.kubectl("annotate cluster prod skeg.dev/no-repair=general skeg.dev/deletion-policy=Delete").ok();
    site.cloud.state().service.delete_machine("prod-general-1");
    assert!(fleet.await_state("prod", "NeedsRepair").contains("the pool `general`"));
    assert_eq!(site.running(), "control-plane-1");
    fleet.kubectl("annotate cluster prod skeg.dev/no-repair-").ok();
    fleet.await_state("prod", "Ready");
    let nodes = lab.kubectl("get nodes -o name").env("KUBECONFIG", fleet.credentials("prod")).ok();
    assert_eq!(nodes, "node/prod-control-plane-1\nnode/prod-general-2");

    for way in ["--from", "--to"] {
        with_other_credentials(fleet.skeg(&format!("move team/prod {way}"))).ok();
    }
    assert_eq!(site.running(), "control-plane-1 general-2");

    fleet.kubectl("delete secrets --all").ok();
    fleet.kubectl("delete cluster prod --wait=false").ok();
    eventually("the resource to go", || fleet.kubectl("get clusters.skeg.dev -o name").quiet().ok().is_empty());
    assert_eq!(site.cloud.account(), site.before);
}

#[test]
#[ignore = "takes minutes"]
fn a_resource_on_hetzner_is_made_repaired_moved_and_deleted() {
    let token = format!("\u{feff}{}\r\n", Hetzner::TOKEN);
    lab::run(Hosts::count(3).image("cloud"), |lab| whole_life::<Hetzner>(lab, "tokenFileSecretRef", &token));
}

#[test]
#[ignore = "takes minutes"]
fn a_resource_on_aws_is_made_repaired_moved_and_deleted() {
    let keys = "[default]\r\naws_access_key_id = test\r\naws_secret_access_key = test\r\n";
    lab::run(Hosts::count(3).image("cloud"), |lab| whole_life::<Aws>(lab, "credentialsFileSecretRef", keys));
}
