//! A second operator, and the backups that the pods take by themselves.

use serde_json::{Value, json};

use super::{Witness, backup_key, management, refuses, restore, status, tenant, word};
use crate::lab::{self, Cluster, Command, Hosts, Lab, Running, eventually};

/// moto, with a bucket `safe`, at this machine's address on the management cluster's network.
struct Bucket<'a> {
    lab: &'a Lab,
    _server: Running,
}

impl<'a> Bucket<'a> {
    fn start(lab: &'a Lab) -> Self {
        let node = status(lab, "management")["nodes"][0]["addresses"][0].as_str().unwrap().to_owned();
        let host = format!("{}.1", node.rsplit_once('.').unwrap().0);
        let server = Command::new(lab.prepared("venv/bin/moto_server")).words("-p 5000 -H").arg(&host).quiet().spawn();
        let profile =
            format!("[default]\naws_access_key_id = a\naws_secret_access_key = b\nendpoint_url = http://{host}:5000\n");
        lab.write("aws", &profile);
        lab.write("aws-from-windows", format!("\u{feff}{}", profile.replace('\n', "\r\n")));
        eventually("moto", || {
            Command::new("curl").words("-fs -X PUT").arg(format!("http://{host}:5000/safe")).succeeds()
        });
        Self { lab, _server: server }
    }

    fn schedule(&self, cluster: &mut Cluster, recipient: &str) {
        let backups = json!({"recipients": [recipient], "every": "10s", "keep": 2, "to": "s3://safe/shop"});
        cluster.set("backups", backups).set("controlPlane.hosted.backupCredentialsFile", "aws-from-windows");
    }

    fn reached_by(&self, command: Command) -> Command {
        command.env("AWS_SHARED_CREDENTIALS_FILE", self.lab.path("aws"))
    }

    /// Oldest first.
    fn backups(&self) -> Vec<String> {
        let listed = self.reached_by(self.lab.skeg("backups list s3://safe/shop -o json")).quiet().ok();
        let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
        listed.iter().map(|file| file["location"].as_str().unwrap().to_owned()).collect()
    }
}

/// `shop` exists, with the word `red`, and the management node reports its image.
pub fn a_teammate_with_no_state_schedules_backups(lab: &Lab, management: &Cluster, recipient: &str) {
    let as_teammate =
        |command: Command| command.env("SKEG_HOME", lab.path("teammate")).env("KUBECONFIG", "teammate.conf");
    let (bucket, mut shop) = (Bucket::start(lab), tenant(lab, management, "shop", 0));
    shop.set("controlPlane.hosted.namespace", "skeg-shop");
    as_teammate(shop.plan()).arg("--exit-code").ok();
    bucket.schedule(&mut shop, recipient);
    let applied = as_teammate(shop.apply()).exits(0).stderr;
    assert!(applied.contains("taking the keys and members of `shop` from its management cluster"), "{applied}");
    assert_eq!(word(as_teammate(lab.kubectl(""))), "red");
    // The first state follows, rather than take the schedule away again.
    assert!(!lab.skeg("start shop").exits(0).stderr.contains("reconfigure"));

    eventually("a scheduled backup", || !bucket.backups().is_empty());
    let newest = bucket.backups().pop().unwrap();
    assert!(
        bucket
            .reached_by(lab.skeg("backups verify --identity backup.key"))
            .arg(newest)
            .ok()
            .contains("Kubernetes 1.34.3")
    );
    // The file is as it was for what follows.
    tenant(lab, management, "shop", 0);
}

#[test]
#[ignore = "it waits for several backups"]
fn a_cluster_outlives_its_state_and_then_its_namespace_by_its_scheduled_backups() {
    lab::run(Hosts::none(), |lab| {
        let management = management(lab);
        let _witness = Witness(&management);
        let (bucket, mut shop) = (Bucket::start(lab), tenant(lab, &management, "shop", 1));
        bucket.schedule(&mut shop, &backup_key(lab));
        lab.write("empty", "[work]\n");
        refuses(shop.set("controlPlane.hosted.backupCredentialsFile", "empty").apply(), "no `[default]` profile");
        shop.set("controlPlane.hosted.backupCredentialsFile", "aws").set("controlPlane.hosted.namespace", "shop");
        let elsewhere = |command: Command| command.env("SKEG_HOME", lab.path("teammate"));
        shop.apply().ok();
        shop.kubectl("create secret generic word --from-literal word=kept").ok();
        refuses(elsewhere(shop.apply()), "local machines of another state");

        lab.sh(r#"rm -r "$SKEG_HOME/shop""#).ok();
        assert!(shop.apply().exits(0).stderr.contains("taking the keys and members"));
        assert_eq!(word(shop.kubectl("")), "kept");

        // The hook holds the first run, and so its lock, until the second has been turned away.
        let wait = json!([{"command": ["sh", "-c", "touch waiting; until test -e go; do sleep 0.1; done"]}]);
        let first = shop.set("hooks.beforeRoll", wait).set("components.scheduler.flags.v", "1").apply().spawn();
        eventually("the hook", || lab.path("waiting").exists());
        let second = elsewhere(shop.apply()).exits(1).stderr;
        assert!(second.contains("cannot lock the namespace `shop`: it is locked by"), "{second}");
        lab.write("go", "");
        assert_eq!(first.wait().code, Some(0));

        eventually("two backups", || bucket.backups().len() == 2);
        let early = bucket.backups();
        eventually("both to give way", || {
            let now = bucket.backups();
            now.len() == 2 && now.iter().all(|backup| !early.contains(backup))
        });
        assert!(!lab.skeg("doctor shop").output().stdout.contains("backup"));
        lab.skeg("delete shop --yes").ok();
        shop.set("backups", Value::Null).set("workers", Value::Null);
        bucket.reached_by(restore(lab, &shop, &bucket.backups().pop().unwrap())).ok();
        assert_eq!(word(shop.kubectl("")), "kept");
    });
}
