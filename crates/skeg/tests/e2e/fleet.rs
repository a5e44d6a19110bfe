//! The controller on a management cluster, and moves to and from it.

mod clouds;
mod figures;
mod long;
mod moves;
mod refusals;
mod store;

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::lab::{self, Cluster, Command, Hosts, Lab, Running, eventually};

/// A management cluster with the namespace `team`. It shows the controller's side when a test fails.
struct Fleet<'a> {
    lab: &'a Lab,
    name: String,
    kubeconfig: PathBuf,
}

impl<'a> Fleet<'a> {
    fn on(lab: &'a Lab, management: &Cluster) -> Self {
        management.apply().quiet().ok();
        let fleet = Self { lab, name: management.name.clone(), kubeconfig: management.kubeconfig() };
        fleet.kubectl("create namespace team").ok();
        fleet
    }

    fn kubectl(&self, words: &str) -> Command {
        self.lab.kubectl("--namespace team").words(words).env("KUBECONFIG", &self.kubeconfig)
    }

    /// `words` end in a flag that takes the kubeconfig.
    fn skeg(&self, words: &str) -> Command {
        self.lab.skeg(words).arg(&self.kubeconfig)
    }

    /// The controller as a process of the workstation, which spares a test the images.
    fn start_controller(&self, adjust: impl FnOnce(Command) -> Command) -> Running {
        self.kubectl("create namespace skeg-system").ok();
        self.kubectl("create -f -").stdin(self.lab.skeg("schema --crd").ok()).ok();
        eventually("the kind to be served", || self.kubectl("get clusters.skeg.dev").succeeds());
        let command = adjust(self.skeg("controller --kubeconfig")).env("KUBECONFIG", "/dev/null");
        let mut controller = command.env("SKEG_HOME", self.lab.path(&format!("{}-home", self.name))).spawn();
        assert!(controller.until(|line| line == "leading"));
        controller
    }

    fn declare(&self, clusters: &[(&str, Value)]) {
        let resource = |(name, spec): &(&str, Value)| json!({"apiVersion": "skeg.dev/v1alpha1", "kind": "Cluster", "metadata": {"name": name}, "spec": spec});
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(clusters.iter().map(resource))});
        self.kubectl("apply --server-side --force-conflicts -f -").stdin(list.to_string()).ok();
    }

    fn status(&self, name: &str) -> Value {
        serde_json::from_str(&self.skeg("status -o json --fleet").arg(format!("team/{name}")).quiet().ok()).unwrap()
    }

    /// Answers the message.
    #[track_caller]
    fn await_state(&self, name: &str, state: &str) -> String {
        let mut seen = Value::Null;
        eventually(&format!("`{name}` to be {state}"), || {
            seen = self.status(name);
            seen["state"] == state
        });
        seen["message"].as_str().unwrap().into()
    }

    /// A file with the credentials that the controller has published.
    fn credentials(&self, name: &str) -> PathBuf {
        let get = self.kubectl("get secret").arg(format!("{name}-kubeconfig"));
        self.lab.write(&format!("{name}.conf"), get.arg("-ogo-template={{.data.value | base64decode}}").ok())
    }

    /// The version of every resource, event and stored state.
    fn versions(&self) -> String {
        let versions = "-ojsonpath={.items[*].metadata.resourceVersion}";
        let own = self.kubectl("get clusters.skeg.dev,secrets,events").arg(versions).quiet().ok();
        let state = "get secrets,leases -n skeg-system --field-selector metadata.name!=controller";
        own + " " + &self.kubectl(state).arg(versions).quiet().ok()
    }
}

impl Drop for Fleet<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = "logs -n skeg-system -l app.kubernetes.io/name --prefix --tail 60";
            for words in ["get clusters.skeg.dev,pods -A", "get events -n skeg-system", logs] {
                println!("{}", self.kubectl(words).output().stdout);
            }
        }
    }
}

fn reconciles(metrics: &str) -> usize {
    let count = metrics.lines().find_map(|line| line.strip_prefix("skeg_reconciles_total{result=\"done\"} "));
    count.unwrap().parse().unwrap()
}

#[test]
fn a_resource_becomes_a_cluster_that_can_be_paused_moved_retained_and_deleted() {
    lab::run(Hosts::none(), |lab| {
        let fleet = Fleet::on(lab, &lab.local_cluster("management", 1, 0));
        fleet.skeg("fleet init --replicas 1 --version 1.34.3 --interval 1s --kubeconfig").ok();
        let shop = [("shop", json!({"version": "1.34.3", "controlPlane": {"hosted": {}}}))];
        fleet.declare(&shop);
        store::keeps_the_contract(&fleet);
        refusals::reach_nothing_beyond_their_namespace(&fleet);
        fleet.await_state("shop", "Ready");
        let credentials = fleet.credentials("shop");
        let tenant = |words| lab.kubectl(words).env("KUBECONFIG", &credentials);
        tenant("create configmap mark").ok();
        let listed = fleet.skeg("list --fleet").ok();
        assert!(listed.lines().nth(1).unwrap().split_whitespace().take(4).eq(["team/shop", "Ready", "ssh", "1.34.3"]));
        assert!(fleet.skeg("history team/shop --fleet").ok().contains("generation 1 of team/shop"));
        eventually("its event", || fleet.kubectl("get events --field-selector reason=Ready").prints("cluster/shop"));

        let pod = fleet.kubectl("get pods -n skeg-system -ojsonpath={.items[0].metadata.name}").ok();
        let path = format!("/api/v1/namespaces/skeg-system/pods/{pod}:8080/proxy/metrics");
        let metrics = || fleet.kubectl("get --raw").arg(&path).quiet().ok();
        assert!(metrics().contains(r#"skeg_cluster_state{namespace="team",name="shop",state="Ready"} 1"#));

        fleet.kubectl("annotate cluster shop skeg.dev/paused=true").ok();
        fleet.await_state("shop", "Paused");
        let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(1);
        fleet.kubectl("annotate cluster shop --overwrite").arg(format!("skeg.dev/paused={soon}")).ok();
        fleet.await_state("shop", "Ready");
        let after_a_whole_look = || {
            let before = reconciles(&metrics());
            eventually("two more looks", || reconciles(&metrics()) >= before + 2);
            fleet.versions()
        };
        assert_eq!(after_a_whole_look(), after_a_whole_look());

        let control_plane = || fleet.kubectl("get pods -n skeg-team--shop -ojsonpath={.items[*].metadata.uid}").ok();
        let first = control_plane();
        fleet.skeg("move team/shop --from").ok();
        assert_eq!(fleet.kubectl("get clusters.skeg.dev -o name").ok(), "");
        let file = lab.path("state/shop/cluster.yaml");
        lab.skeg("plan --exit-code -f").arg(&file).ok();
        fleet.skeg("move team/shop --to").ok();
        assert!(lab.skeg("apply -f").arg(&file).exits(2).stderr.contains("was moved to namespace `team`"));

        fleet.kubectl("delete cluster shop").ok();
        let mut again = shop;
        again[0].1["controlPlane"]["hosted"]["namespace"] = json!("skeg-team--shop");
        fleet.declare(&again);
        fleet.await_state("shop", "Ready");
        tenant("get configmap mark").ok();
        assert_eq!(control_plane(), first);

        fleet.kubectl("annotate cluster shop skeg.dev/deletion-policy=Delete").ok();
        fleet.kubectl("delete cluster shop --timeout 120s").ok();
        assert!(!fleet.kubectl("get namespace skeg-team--shop").succeeds());
    });
}
