//! The provider and the pools of a kcli cluster.

use std::collections::HashMap;

use super::parameters::Parameters;
use crate::draft::{Out, map};
use crate::source::Node;

/// How kcli's names of images begin and end, and how skeg's begin.
const IMAGES: [(&str, &str, &str); 6] = [
    ("debian", "", "debian-"),
    ("ubuntu", "", "ubuntu-"),
    ("centos", "stream", "centos-stream-"),
    ("fedora", "", "fedora-"),
    ("almalinux", "", "almalinux-"),
    ("rockylinux", "", "rocky-"),
];

pub fn convert(spec: &mut Out, parameters: &Parameters, networks: &HashMap<&str, &Node>, provider: &str) {
    let count = |key, default| Out::of(&parameters.get(key), parameters.get(key).number().unwrap_or(default));
    let (control_planes, workers) = (count("ctlplanes", 1), count("workers", 0));
    let pool =
        |count, role| map! {"replicas": count, "machine": (provider != "local").then(|| machine(parameters, role))};
    spec.set("controlPlane", pool(control_planes, "ctlplane"));
    if workers.json() != 0 {
        let mut workers = pool(workers, "worker");
        workers.set("name", "worker");
        spec.at("workers").push(workers);
    }
    spec.set("controlPlane.schedulable", parameters.get("ctlplane_schedulable").is_true().then_some(true));

    let address = parameters.get("api_ip");
    match provider {
        "libvirt" => spec.set("controlPlane.virtualIP", &address),
        _ => address.leave(format!("with `{provider}`, skeg gives the API its address")),
    }
    if provider != "local" {
        spec.at("provider").key(provider).merge(settings(parameters, networks, provider));
    }
}

fn settings(parameters: &Parameters, networks: &HashMap<&str, &Node>, provider: &str) -> Out {
    let mut settings = Out::empty_map();
    let (pool, network) =
        (parameters.get("pool"), first(&parameters.get("nets"), "name").or(parameters.get("network")));
    let own = network.text().and_then(|name| networks.get(name)).filter(|own| !own.get("cidr").is_empty());
    match (provider, own) {
        ("libvirt", Some(own)) => {
            own.get("type").take();
            own.get("nat").leave_unless(&["true"], "a network that skeg makes has NAT");
            settings.set("subnets", ["cidr", "dual_cidr"].map(|key| own.get(key)).into_iter().collect::<Out>());
        }
        ("libvirt", None) => settings.set("network", Out::from(&network).or("default")),
        _ if network.peek().is_none_or(|name| name == "default") => {}
        _ => network.leave(format!("name an existing network under `provider.{provider}`, which needs more than this")),
    }
    match provider {
        "libvirt" => settings.set("pool", &pool),
        "kubevirt" => {
            settings.set("context", "infrastructure");
            settings.set("storageClass", &pool);
            let advice =
                "put in the `context` of the cluster that runs KubeVirt, and `network` ranges that it does not use";
            parameters.get("client").remark(advice);
        }
        "hetzner" => {
            let options: Out = parameters.get("location_options").items().iter().collect();
            settings.set("locations", options.or([parameters.get("location")].into_iter().collect::<Out>()));
        }
        _ => {}
    }
    for key in parameters.get("keys").items() {
        match key.read() {
            Some(text) if text.contains(" AAAA") => settings.at("ssh.authorizedKeys").push(key),
            _ => key.leave("write the line of this `.pub` file under the provider's `ssh.authorizedKeys`"),
        }
    }
    if parameters.get("tunnel").is_true() {
        let [user, host, port] = ["tunneluser", "tunnelhost", "tunnelport"].map(|key| parameters.get(key));
        let jump =
            host.text().map(|host| format!("{}@{host}:{}", user.text().unwrap_or("root"), port.number().unwrap_or(22)));
        settings.set("ssh.jump", jump.map(|jump| Out::of(&host, jump)));
    }
    settings
}

/// An item that is a value, or a mapping with that value at `key`.
fn value_of(item: &Node, key: &str) -> Node {
    if item.is_map() { item.get(key) } else { item.clone() }
}

fn first(list: &Node, key: &str) -> Node {
    list.items().first().map_or_else(|| list.clone(), |item| value_of(item, key))
}

fn machine(parameters: &Parameters, role: &str) -> Out {
    let of_role = |key: &str| parameters.get(&format!("{role}_{key}")).or(parameters.get(key));
    let number = |source: Node, default| Out::of(&source, source.number().unwrap_or(default));
    let extras = |list: &str, name: &str, key| {
        let listed = parameters.get(list);
        let own = parameters.get(&format!("extra_{role}_{name}")).or(parameters.get(&format!("extra_{name}")));
        listed.items().iter().skip(1).chain(own.items()).map(|item| value_of(item, key)).collect::<Vec<_>>()
    };
    let flavors = of_role("flavor_options");
    map! {
        "type": first(&flavors, "").or(of_role("flavor")),
        "fallbackTypes": flavors.items().iter().skip(1).collect::<Out>(),
        "cpus": number(of_role("numcpus"), 4),
        "memoryMiB": number(of_role("memory"), 6144),
        "diskGiB": number(first(&parameters.get("disks"), "size").or(parameters.get("disk_size")), 30),
        "extraDisksGiB": extras("disks", "disks", "size").into_iter().map(|size| number(size, 10)).collect::<Out>(),
        "extraNetworks": extras("nets", "networks", "name").into_iter().collect::<Out>(),
        "image": image(&parameters.get("image")),
    }
}

fn image(source: &Node) -> Option<Out> {
    let name = source.read()?;
    let translate = |(start, end, ours): &(&str, &str, &str)| {
        let release = name
            .strip_prefix(start)?
            .strip_suffix(end)
            .filter(|it| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_digit()))?;
        Some(if release.len() == 4 {
            format!("{ours}{}.{}", &release[..2], &release[2..])
        } else {
            format!("{ours}{release}")
        })
    };
    let known = IMAGES.iter().find_map(translate).or_else(|| name.contains("://").then(|| name.into()));
    if known.is_none() {
        source
            .leave("skeg does not know this image, so the machines get its default; `machine.imageFile` names a file");
    }
    known.map(|image| Out::of(source, image))
}
