//! Flags, feature gates, environments, configuration and files of the components.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use super::text::check_node_path;
use super::{pools_of, reserved};
use crate::field::Field;
use crate::invalid::quoted;
use crate::report::{Report, Unique};
use crate::syntax::{is_made_of, split_port};
use crate::{Component, Components, CoreDns, ExtraFile, Overrides, Spec};

/// CoreDNS refuses to start with more.
const MOST_FORWARDERS: usize = 15;
const MOST_DNS_REPLICAS: u32 = 100;

/// The files that are put on one node, by path.
type Files<'a> = HashMap<&'a str, (&'a ExtraFile, Field)>;

pub fn check(spec: &Spec, report: &mut Report) {
    check_gates(&spec.feature_gates, &Field::spec("featureGates"), report);
    let Components { etcd, api_server, controller_manager, scheduler, kubelet, kube_proxy, containerd, coredns } =
        &spec.components;
    let components = [
        ("etcd", Component::Etcd, etcd),
        ("apiServer", Component::ApiServer, api_server),
        ("controllerManager", Component::ControllerManager, controller_manager),
        ("scheduler", Component::Scheduler, scheduler),
        ("kubelet", Component::Kubelet, kubelet),
        ("kubeProxy", Component::KubeProxy, kube_proxy),
        ("containerd", Component::Containerd, containerd),
    ];
    let mut files = Files::new();
    for (key, component, overrides) in components {
        let field = Field::spec("components").key(key);
        check_overrides(component, overrides, &field, report);
        refuse_rival_files(overrides, &field, &mut files, report);
    }
    for (field, pool) in pools_of(spec) {
        check_overrides(Component::Kubelet, pool.kubelet, &field.key("kubelet"), report);
    }
    if spec.control_plane.external_etcd.is_some() && *etcd != Overrides::default() {
        report.key(
            &Field::spec("components.etcd"),
            "skeg runs no etcd in this cluster",
            "remove either this or `externalEtcd`",
        );
    }
    check_coredns(coredns, report);
}

fn check_overrides(component: Component, overrides: &Overrides, parent: &Field, report: &mut Report) {
    for flag in overrides.flags.keys() {
        check_flag(component, flag, &parent.key("flags").key(flag), report);
    }
    for name in overrides.env.keys() {
        check_variable(component, name, &parent.key("env").key(name), report);
    }

    let gates = parent.key("featureGates");
    if matches!(component, Component::Etcd | Component::Containerd) && !overrides.feature_gates.is_empty() {
        report.key(&gates, format!("{component} has no Kubernetes feature gates"), "use `flags`");
    }
    check_gates(&overrides.feature_gates, &gates, report);

    let has_no_file = matches!(component, Component::Etcd | Component::ApiServer | Component::ControllerManager);
    if has_no_file && !overrides.config.is_empty() {
        let hint = "use `flags`, and `files` for what they name";
        report.key(&parent.key("config"), format!("{component} has no configuration file"), hint);
    }

    let mut paths = Unique::new();
    for (field, file) in parent.key("files").items(&overrides.files) {
        check_node_path(&file.path, &field.key("path"), report);
        paths.claim(&file.path, "this path", &field.key("path"), report);
        let both_read = !report.is_unread(&field.key("content")) && !report.is_unread(&field.key("from"));
        if both_read && file.content.is_some() == file.from.is_some() {
            let hint = "give the text in `content`, or the file that holds it in `from`";
            report.value(&field, "a file needs exactly one of `content` and `from`", hint);
        }
    }
}

/// Two components may share a file, but each would undo the other's if they differed.
fn refuse_rival_files<'a>(overrides: &'a Overrides, parent: &Field, files: &mut Files<'a>, report: &mut Report) {
    let own = || parent.key("files").items(&overrides.files);
    for (field, file) in own() {
        if let Some((_, first)) = files.get(&*file.path).filter(|(other, _)| *other != file) {
            report.value(
                &field.key("path"),
                "this path is given two different texts",
                format!("the other is at {first}"),
            );
        }
    }
    files.extend(own().map(|(field, file)| (&*file.path, (file, field))));
}

fn check_flag(component: Component, flag: &str, field: &Field, report: &mut Report) {
    let name = flag.trim_start_matches('-');
    if !is_made_of(name, "-_.") {
        let hint = "write each flag as `name: value`, with no dashes before it and no `=`";
        report.key(field, format!("{} is not the name of a flag", quoted(flag)), hint);
    } else if let Some(advice) = reserved::advice(component, name) {
        report.key(field, format!("skeg manages {component}'s flag {}", quoted(name)), advice);
    } else if name != flag {
        report.key(field, "a flag is written without its leading dashes", format!("write {}", quoted(name)));
    }
}

fn check_variable(component: Component, name: &str, field: &Field, report: &mut Report) {
    // etcd takes each of its flags from the environment too.
    let flag = name.strip_prefix("ETCD_").filter(|_| component == Component::Etcd);
    if !is_made_of(name, "_") || name.starts_with(|letter: char| letter.is_ascii_digit()) {
        let hint = "use letters, digits and `_`, and no digit at the start";
        report.key(field, format!("{} is not the name of a variable", quoted(name)), hint);
    } else if let Some(advice) = flag.and_then(|flag| reserved::advice(component, &flag.to_lowercase())) {
        report.key(field, "this stands for a flag that skeg manages", advice);
    }
}

fn check_gates(gates: &BTreeMap<String, bool>, parent: &Field, report: &mut Report) {
    for gate in gates.keys().filter(|gate| !is_made_of(gate, "")) {
        let hint = "write each gate as `Name: true` or `Name: false`, with letters and digits in the name";
        report.key(&parent.key(gate), format!("{} is not the name of a feature gate", quoted(gate)), hint);
    }
}

fn check_coredns(coredns: &CoreDns, report: &mut Report) {
    let parent = Field::spec("components.coredns");
    if let Some(replicas) = coredns.replicas.filter(|replicas| !(1..=MOST_DNS_REPLICAS).contains(replicas)) {
        report.value(
            &parent.key("replicas"),
            format!("{replicas} is out of range"),
            format!("write one from 1 to {MOST_DNS_REPLICAS}"),
        );
    }
    let forward = parent.key("forward");
    for (field, server) in forward.items(&coredns.forward) {
        let is_server = split_port(server)
            .is_some_and(|(host, port)| host.parse::<IpAddr>().is_ok() && (port.is_some() || host == server));
        if !is_server {
            let hint = "write `ADDRESS`, `IPV4:PORT` or `[IPV6]:PORT`; for anything else, use `corefile`";
            report.value(&field, format!("{} is not the address of a DNS server", quoted(server)), hint);
        }
    }
    if coredns.forward.len() > MOST_FORWARDERS {
        report.key(&forward, format!("CoreDNS takes at most {MOST_FORWARDERS} servers"), "list fewer");
    }
    let Some(corefile) = &coredns.corefile else { return };
    if corefile.trim().is_empty() {
        report.value(&parent.key("corefile"), "the Corefile is empty", "leave the field out to get skeg's own");
    } else if !coredns.forward.is_empty() {
        report.key(&forward, "`forward` has no effect beside `corefile`", "put the servers in the Corefile");
    }
}
