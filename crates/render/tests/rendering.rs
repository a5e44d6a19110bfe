use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use skeg_pki::Keys;
use skeg_protocol::{Facts, Image, Program, ProgramName, Release, Service};
use skeg_render::{Cluster, Member, Target};
use skeg_spec::{Arch, Component, Role, Source, Spec, Version};

fn spec(extra: &str) -> Spec {
    let text = format!("metadata: {{name: t}}\nspec:\n  workers: [{{name: general}}]\n  {extra}");
    skeg_spec::parse(&text, "test.yaml", Path::new("/")).unwrap().remove(0).spec
}

fn member(slot: u32, role: Role) -> Member {
    let pool = if role == Role::Worker { "general" } else { "control-plane" }.into();
    let addresses = vec![format!("192.0.2.{}/24", 10 + slot).parse().unwrap()];
    Member { name: format!("node{slot}"), role, pool, slot, addresses, host: None }
}

fn keys() -> Keys {
    let authority =
        |name| serde_json::json!([{"certificate": format!("{name} certificate\n"), "key": format!("{name} key")}]);
    let keys = serde_json::json!({
        "cluster": authority("cluster"), "etcd": authority("etcd"), "frontProxy": authority("proxy"),
        "serviceAccount": [{"private": "token key", "public": "token public"}],
        "encryption": [{"name": "first", "secret": "encryption key"}],
    });
    serde_json::from_value(keys).unwrap()
}

/// The services of the member in `slot`.
fn render(spec: &Spec, members: &[Member], slot: usize) -> BTreeMap<Component, Service> {
    use ProgramName::*;
    let version = Version::new(1, 34, 3);
    let program = |name| Program {
        name,
        version: if name == Etcd { Version::new(3, 5, 16) } else { version },
        digest: "0".into(),
    };
    let names = [
        Etcd,
        KubeApiserver,
        Containerd,
        Runc,
        CniPlugins,
        KubeControllerManager,
        KubeScheduler,
        Kubelet,
        KubeProxy,
        Kubectl,
    ];
    let image = Image { reference: "example.com/image:1".into(), version, digest: "0".into() };
    let programs = names.map(|name| (name, program(name))).into();
    let release = Release {
        kubernetes: version,
        arch: Arch::Amd64,
        source: Source::Upstream,
        programs,
        sandbox: image.clone(),
        coredns: image,
    };
    let (keys, api_names, inputs) = (keys(), BTreeSet::from(["192.0.2.10".into()]), BTreeMap::new());
    let cluster = Cluster {
        id: "id",
        spec,
        keys: &keys,
        members,
        virtual_ip: None,
        api_names: &api_names,
        inputs: &inputs,
        published: None,
    };
    let facts =
        Facts { systemd: true, can_raise_limits: true, resolv_conf: "/etc/resolv.conf".into(), ..Facts::default() };
    let target =
        Target { member: &members[slot], facts: &facts, release: &release, skeg: &program(Skeg), emulates: None };
    let components = skeg_render::components(spec, members[slot].role);
    components.map(|component| (component, cluster.service(target, component).unwrap())).collect()
}

fn two_nodes() -> Vec<Member> {
    vec![member(0, Role::ControlPlane), member(1, Role::Worker)]
}

/// A new fingerprint here restarts that component on every cluster, at its next `apply`.
#[test]
fn an_unchanged_file_renders_as_it_always_has() {
    let services = render(&spec(""), &two_nodes(), 0);
    let lines =
        services.values().map(|service| format!("{}\n{}\n", service.fingerprint(), service.command.join("\n  ")));
    insta::assert_snapshot!(lines.collect::<String>());
}

#[test]
fn a_worker_gets_no_key_of_the_cluster() {
    let rendered = serde_json::to_string(&render(&spec(""), &two_nodes(), 1)).unwrap();
    assert!(rendered.contains("cluster certificate"));
    for key in ["cluster key", "etcd key", "proxy key", "token key", "encryption key"] {
        assert!(!rendered.contains(key), "{key}");
    }
}

#[test]
fn a_new_worker_changes_no_other_node_even_behind_a_proxy() {
    let spec = spec("proxy: {https: 'http://proxy.example.com:3128'}");
    let three_nodes = [two_nodes(), vec![member(2, Role::Worker)]].concat();
    for slot in 0..2 {
        assert_eq!(render(&spec, &two_nodes(), slot), render(&spec, &three_nodes, slot));
    }
    let bypass = &render(&spec, &three_nodes, 1)[&Component::Containerd].env["NO_PROXY"];
    for own in ["127.0.0.0/8", "192.0.2.0/24", "10.244.0.0/16", "10.96.0.0/12", ".cluster.local"] {
        assert!(bypass.split(',').any(|entry| entry == own), "{own} in {bypass}");
    }
}

#[test]
fn a_further_admission_plugin_leaves_kubelets_restricted() {
    let spec = spec("components: {apiServer: {flags: {enable-admission-plugins: AlwaysPullImages}}}");
    let command = &render(&spec, &two_nodes(), 0)[&Component::ApiServer].command;
    assert!(command.contains(&"--enable-admission-plugins=AlwaysPullImages,NodeRestriction".into()));
}

#[test]
fn a_components_own_exceptions_from_the_proxy_join_the_clusters() {
    for name in ["NO_PROXY", "no_proxy"] {
        let spec = spec(&format!("components: {{containerd: {{env: {{{name}: .example.com}}}}}}"));
        let bypass = &render(&spec, &two_nodes(), 1)[&Component::Containerd].env["NO_PROXY"];
        assert!(bypass.contains(",10.96.0.0/12,") && bypass.ends_with(",.example.com"), "{bypass}");
    }
}

#[test]
fn a_variable_of_etcd_takes_the_place_of_skegs_flag() {
    let spec = spec("components: {etcd: {env: {ETCD_SNAPSHOT_COUNT: 500}}}");
    assert!(!render(&spec, &two_nodes(), 0)[&Component::Etcd].command.concat().contains("--snapshot-count"));
}

#[test]
fn containerd_follows_the_kubelets_cgroup_driver_however_that_is_chosen() {
    for choice in ["flags: {cgroup-driver: cgroupfs}", "config: {cgroupDriver: cgroupfs}"] {
        let services = render(&spec(&format!("components: {{kubelet: {{{choice}}}}}")), &two_nodes(), 1);
        let config = &services[&Component::Containerd].files["/etc/containerd/config.toml"].content;
        assert!(config.expose().contains("SystemdCgroup = false"), "{choice}");
    }
}

#[test]
fn a_flag_a_variable_and_a_file_reach_the_service_as_written() {
    let text = r#"a b; $(id) %n "c" \ #"#;
    let overrides = format!("flags: {{x: '{text}'}}, env: {{X: '{text}'}}, files: [{{path: '/{text}', content: y}}]");
    let services = render(&spec(&format!("components: {{kubelet: {{{overrides}}}}}")), &two_nodes(), 1);
    let Service { command, env, files, .. } = &services[&Component::Kubelet];
    assert!(command.contains(&format!("--x={text}")) && env["X"] == text && files.contains_key(&format!("/{text}")));
}
