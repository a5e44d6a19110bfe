//! The fields of `libvirt` and `kubevirt`.

use super::{assert_each_refused, valid, with_spec};

const RANGE: &str = "subnet: 192.168.1.0/24, first: 192.168.1.200, last: 192.168.1.220";

#[test]
fn every_kind_of_network_can_be_written() {
    for entries in [
        "provider: {libvirt: {}}".into(),
        "provider: {libvirt: {subnets: [10.7.0.0/22, 'fd10::/64']}}, controlPlane: {virtualIP: 10.7.0.9}".into(),
        "provider: {libvirt: {uri: 'qemu+ssh://me@host:2222/system', network: default}}".into(),
        format!("provider: {{libvirt: {{bridge: br0, addresses: [{{{RANGE}, gateway: 192.168.1.1}}]}}}}"),
        format!("provider: {{kubevirt: {{context: a, network: other/nodes, addresses: [{{{RANGE}}}]}}}}"),
        "provider: {kubevirt: {context: a}}, controlPlane: {machine: {image: 'docker://r.test/os@sha256:00'}}".into(),
    ] {
        valid(&with_spec(&entries));
    }
}

#[test]
fn networks_and_images_that_cannot_work_are_refused() {
    let libvirt = |own: &str, rest: &str| with_spec(&format!("provider: {{libvirt: {{{own}}}}}, {rest}"));
    let bridged = |range: &str| libvirt(&format!("bridge: br0, addresses: [{{{range}}}]"), "");
    let kubevirt = |own: &str, rest: &str| with_spec(&format!("provider: {{kubevirt: {{context: a, {own}}}}}, {rest}"));
    let image = |url: &str| libvirt("", &format!("controlPlane: {{machine: {{image: '{url}'}}}}"));
    let routed = format!("{RANGE}, gateway: 192.168.1.1");
    assert_each_refused([
        (libvirt("uri: 'qemu+ssh://me:secret@host/system'", ""), "holds a password"),
        (libvirt("uri: --help", ""), "not a libvirt URI"),
        (libvirt("pool: ''", ""), "this is empty"),
        (libvirt("bridge: br0", ""), "need fixed addresses"),
        (libvirt("bridge: br0, network: a", ""), "one network"),
        (libvirt("network: a, firewallZone: trusted", ""), "network of the cluster's own"),
        (libvirt(&format!("addresses: [{{{routed}}}]"), ""), "for an existing network"),
        (libvirt("subnets: [10.7.0.0/30]", ""), "too few addresses"),
        (libvirt("subnets: [10.244.0.0/24]", ""), "overlaps"),
        (libvirt("subnets: ['fd10::/80']", ""), "only a /64"),
        (libvirt("subnets: [10.7.0.0/24]", "controlPlane: {virtualIP: 10.7.0.1}"), "not free on the network"),
        (bridged(RANGE), "needs a default route"),
        (bridged(&format!("{RANGE}, gateway: 192.168.1.210")), "a machine would get this address"),
        (bridged(&routed.replace("1.220", "1.255")), "not a host of 192.168.1.0/24"),
        (bridged(&routed.replace("1.220", "1.100")), "too few addresses"),
        (bridged("subnet: 'fd10::/64', first: 'fd10::9', last: 'fd10::99', gateway: 'fe80::1'"), "need IPv4 addresses"),
        (image("http://a.test/disk.qcow2"), "nothing would verify"),
        (image("https://me:secret@a.test/disk.qcow2"), "user name or password"),
        (image("docker://r.test/os"), "not a usable image"),
        (with_spec("provider: {kubevirt: {}}"), "which cluster runs KubeVirt"),
        (kubevirt("namespace: a/b", ""), "not a valid name"),
        (kubevirt("network: nodes", ""), "need each other"),
        (kubevirt(&format!("network: nodes, addresses: [{{{routed}}}]"), ""), "way out is the pod network"),
        (kubevirt("", "network: {pods: ['fd01::/48']}"), "only IPv4"),
        (kubevirt("", "controlPlane: {machine: {extraNetworks: [a/b/c]}}"), "not a valid name"),
    ]);
}
