//! `controlPlane.hosted`, and pools with a version of their own.

use crate::{assert_each_refused, valid, with_spec};

fn hosted(settings: &str) -> String {
    with_spec(&format!("controlPlane: {{hosted: {{{settings}}}}}"))
}

#[test]
fn a_hosted_control_plane_needs_no_machine_and_no_setting() {
    for text in [hosted(""), with_spec("provider: {ssh: {}}, controlPlane: {replicas: 3, hosted: {}}")] {
        let cluster = valid(&text);
        assert!(cluster.spec.is_hosted() && cluster.spec.pools().all(|pool| pool.size == 0));
        assert_eq!(valid(&serde_json::to_string(&cluster).unwrap()), cluster);
    }
    let beside_the_file = valid(&hosted("kubeconfig: mgmt.conf")).spec.control_plane.hosted.unwrap().kubeconfig;
    assert_eq!(beside_the_file.unwrap().to_str(), Some("/srv/clusters/mgmt.conf"));
}

#[test]
fn one_name_in_two_namespaces_makes_two_tenants() {
    let namespace = |metadata: &str| valid(&hosted("").replace("name: demo", metadata)).hosted_namespace();
    assert_eq!(namespace("name: demo"), "skeg-demo");
    assert_ne!(namespace("name: demo, namespace: red"), namespace("name: demo, namespace: blue"));
    assert_ne!(namespace("name: b-c, namespace: a"), namespace("name: c, namespace: a-b"));
}

#[test]
fn what_cannot_be_hosted_is_refused() {
    let beside = |entries: &str| with_spec(&format!("controlPlane: {{hosted: {{}}, {entries}}}"));
    let pool = |version: &str| {
        with_spec(&format!(
            "version: 1.35.2, controlPlane: {{hosted: {{}}}}, workers: [{{name: a, version: {version}}}]"
        ))
    };
    let backups =
        |to: &str| with_spec(&format!("controlPlane: {{hosted: {{}}}}, backups: {{recipients: [age1a], to: '{to}'}}"));
    valid(&pool("1.32.3"));
    assert_each_refused([
        (backups("/mnt/backups"), "backs up to a bucket"),
        (backups("s3://safe/shop"), "no credentials for the bucket"),
        (beside("replicas: 2"), "1, 3 or 5 replicas"),
        (beside("endpoint: api.example.com"), "use `hosted.publish`"),
        (beside("hosts: [10.0.0.1]"), "takes no `hosts`"),
        (hosted("namespace: Upper"), "cannot be a namespace"),
        (hosted("context: prod"), "needs a `kubeconfig`"),
        (hosted("registry: 'https://example.com'"), "not a place in a registry"),
        (hosted("storage: {size: 8GB}"), "not a quantity"),
        (hosted("resources: {etcd: {limits: {memory: lots}}}"), "not a quantity"),
        (hosted("publish: {address: 'api.example.com:443'}"), "not a name or address"),
        (hosted("publish: {apiPort: 30001, tunnelPort: 30001}"), "the API has this port"),
        (hosted("nodeSelector: {kubernetes.io/arch: s390x}"), "no programs for"),
        (hosted("tolerations: [{effect: NoSchedule}]"), "has no key"),
        (with_spec("workers: [{name: a, version: 1.33.4}]"), "only a pool of a hosted control plane"),
        (pool("'1.34'"), "names its patch"),
        (pool("1.35.3"), "ahead of the control plane"),
        (pool("1.31.4"), "write 1.32 or later"),
    ]);
}
