//! Credentials for named users.

use std::path::PathBuf;

use super::*;

pub fn credentials(lab: &Lab, cluster: &Cluster, options: &str) -> PathBuf {
    lab.write("user.conf", lab.skeg("kubeconfig").arg(&cluster.name).words(options).quiet().ok())
}

pub fn a_user_has_a_name_and_groups_and_no_rights_and_an_end(lab: &Lab, cluster: &Cluster) {
    let as_user = |words| lab.kubectl(words).env("KUBECONFIG", lab.path("user.conf"));
    credentials(lab, cluster, "--user ada@example.com --group dev --group ops --group on-call --ttl 1h");
    let who = json_of(as_user("auth whoami"))["status"]["userInfo"].take();
    assert_eq!(who["username"], "ada@example.com");
    assert_eq!(who["groups"], json!(["dev", "ops", "on-call", "system:authenticated"]));
    fails(as_user("get secrets"), 1, "Forbidden");

    credentials(lab, cluster, "--ttl 1s");
    eventually("the credentials to end", || as_user("get nodes").quiet().output().stderr.contains("logged in"));
    let issue = |options| lab.skeg("kubeconfig").arg(&cluster.name).words(options);
    fails(issue("--user ada --ttl 400d"), 2, "from 1s to 365d");
    fails(issue("--group dev"), 2, "--user");
    fails(issue("--user").arg("ada\nroot"), 2, "cannot name a user");
}
