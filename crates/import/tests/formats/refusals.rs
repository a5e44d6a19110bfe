//! What cannot be imported gets a message that names the cause.

use super::{import, import_with, parameters, sample};

const KIND: &str = "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n";

#[track_caller]
fn assert_refused(text: &str, wanted: &str) {
    let Err(invalid) = import(text) else { panic!("imported, though {wanted}") };
    let message = invalid.to_string();
    assert!(message.contains(wanted) && !message.contains("hunter"), "{message:.2000}");
}

#[test]
fn what_cannot_be_a_cluster_is_refused_with_its_cause_and_place() {
    let changed = |name, old, new| sample(name).replace(old, new);
    for (text, wanted) in [
        (String::new(), "none of the parameters"),
        ("apiVersion: k3d.io/v1alpha5".into(), "`k3d.io/v1alpha5` is not a format"),
        ("apiVersion: skeg.dev/v1alpha1".into(), "a cluster file already"),
        ("ctlplanes: 3\nversion: nightly".into(), "version: this describes OpenShift"),
        ("a: {type: kube, kubetype: k3s}".into(), "this describes `k3s`"),
        ("a: {image: debian12}".into(), "describes no cluster"),
        ("masters: 3".into(), "write `ctlplanes`"),
        ("ctlplanes: 0".into(), "ctlplanes: a cluster needs a control plane"),
        ("api_ip: '?required'".into(), "needs a value"),
        (format!("{KIND}---\n{}", sample("kubeadm")), "both kind and kubeadm"),
        (format!("{KIND}{KIND}"), "put `---` between"),
        (format!("{KIND}nodes: [{{role: worker}}]"), "needs a control plane"),
        (format!("{KIND}nodes: [{{role: master}}]"), "nodes[0].role: `master` is not a known value"),
        (format!("{KIND}nodes: {{role: worker}}"), "nodes: expected a list"),
        (
            changed("kind", "hostPort: 5353, protocol: udp", "hostPort: 16443"),
            "extraPortMappings[0]: the host port 16443 appears twice",
        ),
        (changed("kind", "maxPods: 0x40", "maxPods: a: b"), "in:31"),
        (changed("kind", "\"hunter2\"}", "hunter2}"), "invalid TOML"),
        (changed("kubekey", "w[1:2]", "w[1:99999999999]"), "the host `w3` is not declared"),
        (changed("kubekey", "192.0.2.12", "10.233.64.9"), "hosts[2].address: 10.233.64.9 lies inside the pod range"),
        (changed("kubekey", "password: hunter2", "password: !hunter2 "), "is not supported"),
        ("apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration".into(), "adds one node"),
    ] {
        assert_refused(&text, wanted);
    }
    for (words, wanted) in [("hunter2", "no `=`"), ("a=1 a=2", "`a` appears twice")] {
        assert!(import_with(sample("kcli"), parameters(words)).err().unwrap().to_string().contains(wanted));
    }
    assert!(import_with(KIND, parameters("a=1")).err().unwrap().to_string().contains("for kcli's files"));
}

#[test]
fn a_placeholder_is_named() {
    for placeholder in ["${NAME}", "$NAME", "{{ .Name }}", "<name>", "_Name_", "$(hostname)"] {
        assert_refused(
            &format!("{KIND}name: {placeholder}"),
            &format!("the placeholder `{placeholder}` is not filled in"),
        );
    }
    assert_refused(&sample("k0sctl").replace("replicas: 2", "replicas: $COUNT"), "`COUNT` is not filled in");
    assert_refused(&sample("kcli-plan").replace("  size: 1\n", ""), "workers: the placeholder `size`");
    assert_refused(&sample("kcli-plan").replace("  hub: true\n", ""), "the placeholder `hub`");
}

#[test]
fn input_past_a_limit_is_refused() {
    let aliases = |levels| {
        (1..=levels).fold("a0: &a0 x".to_owned(), |text, n| {
            format!("{text}, a{n}: &a{n} [{}]", format!("*a{}, ", n - 1).repeat(9))
        })
    };
    assert_refused(&format!("{KIND}x: {{{}}}", aliases(9)), "limit of 250000");
    assert_refused(&format!("{KIND}x: {}", "[".repeat(10_000)), "limit of 32 levels");
    // Each of these patches is within the limits.
    let patches = format!("  - '{{{}}}'\n", aliases(5)).repeat(1000);
    assert_refused(&format!("{KIND}kubeadmConfigPatches:\n{patches}"), "limit of 250000");
    assert_refused(&format!("{KIND}containerdConfigPatches: ['{}b = 1']", "a.".repeat(40)), "limit of 32 levels");

    let doubling = format!("{{% set a = 'x' %}}{}", "{% set a = a ~ a %}".repeat(64));
    assert_refused(&doubling, "limit of 16 MiB");
    assert_refused(
        &format!("{}{}", "{% for a in range(999) %}".repeat(9), "{% endfor %}".repeat(9)),
        "limit of 16 MiB",
    );
    assert_refused(&"{% if true %}".repeat(10_000), "limit of 32 levels");
    assert_refused(&format!("workers: {{{{ {} }}}}", "(".repeat(10_000)), "placeholder");
}
