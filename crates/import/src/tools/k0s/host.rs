//! k0sctl's hosts.

use std::collections::HashMap;

use skeg_spec::foreign::quoted;

use crate::draft::{Out, map};
use crate::settings::arguments::{Argument, argument, arguments};
use crate::settings::components::{flags, kubelet_config, node_flags};
use crate::settings::hosts::{Nodes, leave_password, node_name, remark_localhost, ssh_port};
use crate::settings::{self, HOST_SETUP, ONLY_CONTAINERD, OWN_VERSIONS};
use crate::source::Node;

pub fn convert(spec: &mut Out, hosts: &Node, configs: &[Node]) {
    let profiles: Vec<_> =
        configs.iter().flat_map(|config| config.get("spec.workerProfiles").items().to_vec()).collect();
    profiles.iter().for_each(|profile| profile.otherwise("no host uses this profile"));
    let profiles: HashMap<_, _> =
        profiles.iter().filter_map(|it| Some((it.get("name").read()?.to_owned(), it.clone()))).collect();

    let mut nodes = Nodes::default();
    for host in hosts.items() {
        if host.get("reset").is_true() {
            host.leave("`reset` asks for the host's removal");
            continue;
        }
        let Some(mut node) = connection(spec, host) else { continue };
        node.set("name", node_name(&host.get("hostname")));
        node.at("nodeAddresses").push(host.get("privateAddress"));
        let (profile, takes_pods) = install_flags(spec, &mut node, host);
        if let Some(profile) = profiles.get(profile.as_deref().unwrap_or("default")).filter(|it| it.may_repeat()) {
            profile.get("name").take();
            kubelet_config(node.at("kubelet"), &profile.get("values"));
        }
        environment(spec, &host.get("environment"));
        leave_the_rest(host);

        let (role, has_no_taints) = (host.get("role"), host.get("noTaints").is_true());
        match role.text() {
            Some("worker") => nodes.workers.push(node),
            Some(name @ ("controller" | "controller+worker" | "single")) => {
                if name == "single" || has_no_taints || takes_pods {
                    spec.set("controlPlane.schedulable", Out::of(&role, true));
                }
                nodes.control_planes.push(node);
            }
            _ => role.refuse_unknown("controller, worker, controller+worker, single"),
        }
    }
    if nodes.control_planes.is_empty() && !hosts.has_refusals() {
        hosts.refuse("a cluster needs a control plane", "give a host `role: controller`");
    }
    nodes.write_hosts(spec);
}

fn connection(spec: &mut Out, host: &Node) -> Option<Out> {
    let (built_in, open_ssh) = (host.get("ssh"), host.get("openSSH"));
    if !host.get("winRM").is_empty() {
        host.leave("skeg's nodes run Linux, and are reached over SSH");
        return None;
    }
    if host.get("localhost.enabled").is_true() {
        remark_localhost(&host.get("localhost"));
        return Some(map! {"address": "localhost"});
    }
    let ssh = built_in.clone().or(open_ssh.clone());
    let mut node = map! {"address": ssh.get("address"), "user": ssh.get("user"), "identityFile": ssh.get("keyPath")};
    if node.get("address").is_none() {
        host.refuse("the host has no address", "give it `ssh.address` or `openSSH.address`");
    }
    node.set("port", ssh_port(&ssh.get("port")));
    leave_password(&ssh.get("password"));
    if !built_in.is_empty() {
        let user = node.remove("user").or("root");
        node.set("user", user);
        node.set("jump", jump(&built_in.get("bastion")));
    }
    spec.set("provider.ssh.configFile", open_ssh.get("configPath"));
    node.set("jump", open_ssh.get("options.ProxyJump"));
    spec.set("provider.ssh.knownHostsFile", open_ssh.get("options.UserKnownHostsFile"));
    ssh.otherwise("put this in your OpenSSH configuration, which skeg reads");
    Some(node)
}

fn jump(bastion: &Node) -> Option<Out> {
    let (address, user) = (bastion.get("address"), bastion.get("user"));
    let host = address.text().map(|host| if host.contains(':') { format!("[{host}]") } else { host.into() })?;
    let port = bastion.get("port").number().filter(|port| *port != 22).map(|port| format!(":{port}"));
    Some(Out::of(&address, format!("{}@{host}{}", user.text().unwrap_or("root"), port.unwrap_or_default())))
}

/// Returns the host's worker profile, and whether it takes ordinary pods.
fn install_flags(spec: &mut Out, node: &mut Out, host: &Node) -> (Option<String>, bool) {
    let (mut profile, mut takes_pods) = (None, false);
    for flag in arguments(&host.get("installFlags")) {
        let Argument { name, value, source } = &flag;
        let nested = || nested_arguments(source, value);
        source.take();
        match name.as_str() {
            "labels" => settings::label_list(node, source, value),
            "taints" => settings::taint_list(node, source, value),
            "kubelet-extra-args" => node_flags(node, nested()),
            "kube-controller-manager-extra-args" => flags(spec, skeg_spec::Component::ControllerManager, nested()),
            "enable-cloud-provider" if value == "true" => {
                node.set("kubelet.flags.cloud-provider", Out::of(source, "external"))
            }
            "profile" => profile = Some(value.clone()),
            "no-taints" | "single" => takes_pods = value == "true",
            "enable-worker" => {}
            "disable-components" => {
                for component in value.split(',').map(str::trim) {
                    match component {
                        "kube-proxy" => settings::no_kube_proxy(spec, source),
                        "metrics-server" => super::config::without_metrics_server(spec),
                        "konnectivity-server" | "autopilot" | "helm" | "windows-node" => {}
                        _ => flag.leave(&format!("skeg cannot go without {}", quoted(component))),
                    }
                }
            }
            "cri-socket" => flag.leave(ONLY_CONTAINERD),
            _ => flag.leave(&format!("the flag {} is k0s's own", quoted(name))),
        }
    }
    (profile, takes_pods)
}

/// Flags with spaces between them, each of which may have its value after a space.
fn nested_arguments(source: &Node, text: &str) -> Vec<Argument> {
    format!(" {text}")
        .split(" --")
        .map(str::trim)
        .filter(|flag| !flag.is_empty())
        .filter_map(|flag| argument(source, flag))
        .collect()
}

fn environment(spec: &mut Out, variables: &Node) {
    variables.otherwise("give a variable to the component that reads it, as its `env`");
    spec.set("proxy.http", variables.get("HTTP_PROXY"));
    spec.set("proxy.https", variables.get("HTTPS_PROXY"));
    let exceptions = variables.get("NO_PROXY");
    let names = exceptions.read().unwrap_or_default().split(',').map(str::trim).filter(|name| !name.is_empty());
    spec.set("proxy.noProxy", names.map(|name| Out::of(&exceptions, name)).collect::<Out>());
}

fn leave_the_rest(host: &Node) {
    host.leave_all("uploadBinary useExistingK0s k0sBinaryPath k0sInstallPath k0sDownloadURL", OWN_VERSIONS);
    host.get("os").leave("skeg finds out what a host runs");
    host.get("privateInterface").leave("give that interface's address as the host's `nodeAddresses`");
    host.leave_all("dataDir kubeletRootDir", "skeg keeps data where kubeadm does; mount the disks there");
    host.get("files").leave(format!("{HOST_SETUP}, or use a component's `files` or an add-on's `manifests`"));
    host.get("hooks").leave("these run around k0sctl's commands; `spec.hooks` run around upgrades and reboots");
}
