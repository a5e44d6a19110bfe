//! One small change to a valid file gives one problem, at the right field.

use crate::{assert_each_refused, valid, with_spec};

/// Each line is `CHANGE => PROBLEM`. The change goes where the template has `%`.
#[track_caller]
fn refused(template: &str, table: &str) {
    assert_each_refused(table.trim().lines().map(|line| {
        let (change, problem) = line.trim().split_once(" => ").unwrap();
        (with_spec(&template.replace('%', change)), problem)
    }));
}

const SSH: &str = "provider: {ssh: {}}, controlPlane: {%}";

#[test]
fn wrong_types_and_unknown_fields_get_advice() {
    refused(
        "%",
        "
        verison: 1.34 => spec.verison: unknown field (did you mean `version`?)
        control_plane: {} => did you mean `controlPlane`?
        controlPlane: {virtualIp: 10.0.0.9} => did you mean `virtualIP`?
        dnsDomain: a => `dnsDomain` belongs at spec.network.dnsDomain
        provider: {cloud: {}}, controlPlane: {hosts: [a]} => the fields here are: aks, aws, clusterAPI, eks, gke, hetzner, kubevirt, libvirt, local, ssh
        provider: ssh, controlPlane: {hosts: [a]} => spec.provider: expected a mapping, found a single value
        provider: {ssh: {}}, controlPlane: {host: [a]} => did you mean `hosts`?
        provider: {ssh: {}}, controlPlane: {hosts: a} => expected a list
        provider: {ssh: {}}, controlPlane: {hosts: [{name: a}]} => hosts[0].address: this field is required
        artifacts: {source: package} => did you mean `packages`?
        artifacts: {nodeBinaries: {riscv: a}} => the fields here are: amd64, arm64
        artifacts: {images: [~other/a]} => another user's home
        artifacts: {images: ['']} => is not a path
        workers: 3 => expected a list
        workers: [{replicas: 1}] => spec.workers[0].name: this field is required
        workers: [{name: a, replicas: -1}] => not a whole number
        workers: [{name: a, replicas: 010}] => octal or decimal
        workers: [{name: a, taints: ['a=b:NoSchedule']}] => the fields here are: effect, key, value
        workers: [{name: a, taints: [{key: a, effect: noschedule}]}] => did you mean `NoSchedule`?
        upgrade: {trial: maybe} => not a boolean
        upgrade: {drainTimeout: 30} => not a length of time
        components: {kubelet: {flags: {v: }}} => flags.v: expected text, found nothing
        components: {kubelet: {config: {failSwapOn: no}}} => could be a boolean or text (write false
        components: {kubelet: {config: {mode: 0644}}} => octal or decimal",
    );
}

#[test]
fn names_are_host_names() {
    let named = |name: &str| format!("metadata: {{name: '{name}'}}");
    valid(&named(&"a".repeat(45)));
    assert_each_refused([
        (named(&"a".repeat(46)), "use at most 45"),
        (named("a.b"), "not a valid name"),
        (named("-a"), "not a valid name"),
        (named(""), "not a valid name"),
        (with_spec(&format!("workers: [{{name: {}}}]", "a".repeat(55))), "use at most 54"),
        ("metadata: {name: a, namespace: B}".into(), "metadata.namespace"),
        ("metadata: {name: a, annotations: {a b: c}}".into(), "not a valid key"),
    ]);
}

#[test]
fn pools_must_suit_the_provider() {
    refused("%", "
        provider: {local: {}, ssh: {}} => one provider
        provider: {ssh: {}} => spec.controlPlane.hosts: a cluster needs a control plane
        controlPlane: {hosts: [a]} => the `local` provider takes no hosts
        controlPlane: {replicas: 0} => a cluster needs a control plane
        controlPlane: {replicas: 10} => limit of 9
        workers: [{name: a, replicas: 250}] => 251 nodes are more than the `local` provider's limit of 250
        workers: [{name: a, replicas: 4294967295}, {name: b, replicas: 4294967295}] => limit of 250
        workers: [{name: a}, {name: a}] => workers[1].name: this pool name appears twice (it is also at spec.workers[0].name
        workers: [{name: control-plane}] => reserved
        workers: [{name: a, maxUnavailable: 0}] => write 1 or more");
    refused(
        SSH,
        "
        hosts: [a], replicas: 1 => makes no machines
        hosts: [a], ports: [{hostPort: 1, nodePort: 1}] => only the `local` provider has ports
        hosts: [a], mounts: [{hostPath: a, nodePath: /a}] => only the `local` provider has mounts",
    );
}

#[test]
fn hosts_are_distinct_and_stay_text_for_ssh() {
    refused(
        SSH,
        r#"
        hosts: [-oBatchMode] => not an address or host name
        hosts: ['a b'] => not an address or host name
        hosts: ["a\nb"] => the control character `\n`
        hosts: [10.0.0.256] => not an address or host name
        hosts: [010.0.0.1] => not an address or host name
        hosts: [root@a] => give the user apart
        hosts: ['a:22'] => give the port apart
        hosts: ['[fd00::1]'] => without brackets
        hosts: [a, A] => this host appears twice
        hosts: ['fd00::1', {address: 'fd00:0::1', port: 22}] => this host appears twice
        hosts: [{address: a, user: -l}] => not a valid user name
        hosts: [{address: a, port: 0}] => not a port
        hosts: [{address: a, port: 65536}] => up to 65535
        hosts: [{address: a, jump: 'b,-v'}] => not a list of jump hosts
        hosts: [{address: a, name: A}] => not a valid node name
        hosts: [{address: a, name: n}, {address: b, name: n}] => this node name appears twice
        hosts: [{address: a, nodeAddresses: [10.0.0.1, 10.0.0.2]}] => a second IPv4 entry
        hosts: [{address: a, nodeAddresses: ['fd00::1']}] => which the cluster does not use
        hosts: [{address: a, nodeAddresses: [127.0.0.1]}] => loopback
        hosts: [{address: a, nodeAddresses: [10.0.0.1]}, {address: b, nodeAddresses: [10.0.0.1]}] => appears twice"#,
    );
    refused("provider: {ssh: {%}}, controlPlane: {hosts: [a]}", "jump: -v => spec.provider.ssh.jump");
    let forwarded =
        "hosts: [{address: 127.0.0.1, port: 2201}, {address: 127.0.0.1, port: 2202, jump: 'a@[fd00::1]:22,b_1'}]";
    valid(&with_spec(&SSH.replace('%', forwarded)));
}

#[test]
fn ranges_are_usable_and_apart() {
    refused("network: {%}", "
        pods: [10.244.0.0] => not an address range
        pods: [010.244.0.0/16] => not an address range
        pods: [10.244.1.0/16] => host bits set (the range that holds it is 10.244.0.0/16
        pods: [10.0.0.0/8] => pods[0]: 10.0.0.0/8 (10.0.0.0 to 10.255.255.255) overlaps the default service range 10.96.0.0/12
        services: [10.244.8.0/24] => overlaps the default pod range
        pods: [10.1.0.0/16], services: [10.0.0.0/12] => overlaps the pod range 10.1.0.0/16
        pods: [10.1.0.0/16, 10.2.0.0/16] => a second IPv4 entry
        pods: [10.1.0.0/16, 'fd01::/48'], services: ['fd02::/112', 10.2.0.0/16] => same order
        pods: ['fd01::/48'], services: [10.2.0.0/16] => same families
        pods: [127.0.0.0/16] => loopback
        pods: [10.1.0.0/25] => too small for 1 node (set `spec.network.pods` to a /24
        services: [10.0.0.0/11] => larger than the API server accepts (use a prefix from /12 to /28)
        services: ['fd02::/64'] => from /108 to /124
        services: [10.0.0.0/29] => no room for the DNS address
        dnsDomain: local => multicast DNS
        dnsDomain: cluster.local. => not a valid domain
        mtu: 575 => from 576
        mtu: 1279, pods: ['fd01::/48'] => from 1280");
    refused(
        "workers: [{name: a, replicas: 4}], %",
        "
        network: {pods: [10.1.0.0/22]} => too small for 5 nodes (set `spec.network.pods` to a /21
        provider: {local: {subnets: [10.96.1.0/24]}} => overlaps the default service range
        provider: {local: {subnets: [10.1.0.0/30]}} => use a /29 or larger
        provider: {local: {subnets: ['fd00::/64']}} => which the cluster does not use
        provider: {local: {subnets: [10.1.0.0/24]}}, controlPlane: {virtualIP: 10.2.0.1} => outside the nodes' subnet",
    );
    valid(&with_spec("network: {pods: [10.1.0.0/24, 'fd01::/120'], services: [10.1.1.0/28, 'fd02::/108']}"));
}

#[test]
fn addresses_stay_out_of_the_ranges_even_defaulted_ones() {
    refused(SSH, "
        hosts: [10.100.0.5] => 10.100.0.5 lies inside the default service range 10.96.0.0/12 (10.96.0.0 to 10.111.255.255)
        hosts: [{address: a, nodeAddresses: [10.244.0.1]}] => inside the default pod range
        hosts: [a], virtualIP: 10.96.0.9 => virtualIP: 10.96.0.9 lies inside
        hosts: [a], virtualIP: 10.0.0.9/24 => not an IP address
        hosts: [a], virtualIP: 'fd00::1' => primary family, IPv4
        hosts: [a], virtualIP: 224.0.0.1 => multicast
        hosts: [10.0.0.1], virtualIP: 10.0.0.1 => belongs to the host `10.0.0.1`
        hosts: [a], endpoint: '10.96.0.9:443' => lies inside
        hosts: [a], endpoint: 'https://a' => with no `https://`
        hosts: [a], endpoint: 'a:0' => optional port
        hosts: [a], endpoint: '[10.0.0.1]:1' => optional port
        hosts: [a], certificateNames: ['a:443'] => cannot be a name in a certificate");
}

#[test]
fn an_endpoint_splits_into_a_bare_host_and_a_port() {
    for (endpoint, host, port) in [
        ("api.example.com", "api.example.com", 6443),
        ("10.0.0.9:443", "10.0.0.9", 443),
        ("fd00::443", "fd00::443", 6443),
        ("[fd00::9]", "fd00::9", 6443),
        ("[fd00::9]:443", "fd00::9", 443),
    ] {
        let cluster = valid(&with_spec(&format!("controlPlane: {{endpoint: '{endpoint}'}}")));
        assert_eq!(cluster.spec.control_plane.endpoint_parts(), Some((host.into(), port)));
    }
}

#[test]
fn labels_taints_ports_and_mounts_are_checked() {
    refused(
        "controlPlane: {ports: [{hostPort: 80, nodePort: 1}]}, workers: [{name: a, %}]",
        "
        labels: {a/b/c: d} => not a valid key
        labels: {Example.com/a: b} => not a valid key
        labels: {a: b c} => not a valid value
        taints: [{key: a=b, effect: NoSchedule}] => not a valid key
        taints: [{key: a, effect: NoExecute}, {key: a, value: b, effect: NoExecute}] => appears twice
        ports: [{hostPort: 80, nodePort: 2}] => the host port 80 appears twice
        ports: [{hostPort: 80, nodePort: 2, listenAddress: 0.0.0.0}] => the host port 80 appears twice
        ports: [{hostPort: 80, nodePort: 2, protocol: udp}] => did you mean `UDP`?
        ports: [{hostPort: 81, nodePort: 0}] => not a port
        mounts: [{hostPath: a, nodePath: a}] => not a clean absolute path
        mounts: [{hostPath: a, nodePath: /}] => not a clean absolute path
        mounts: [{hostPath: a, nodePath: /a}, {hostPath: b, nodePath: /a/}] => this path appears twice
        kubelet: {flags: {node-labels: a=b}} => use the pool's `labels`",
    );
    valid(&with_spec(
        "controlPlane: {ports: [{hostPort: 53, nodePort: 1}, {hostPort: 53, nodePort: 1, protocol: UDP}]}",
    ));
}

#[test]
fn overrides_cannot_cut_the_wiring() {
    refused(
        "components: {%}",
        r#"
        apiServer: {flags: {--v: 2}} => without its leading dashes (write `v`)
        apiServer: {flags: {v=2: ''}} => not the name of a flag
        apiServer: {flags: {secure_port: 1}} => skeg manages kube-apiserver's flag
        apiServer: {flags: {service-cluster-ip-range: a}} => use `spec.network.services`
        apiServer: {flags: {content: "a\nb"}} => control character
        scheduler: {flags: {feature-gates: A=true}} => use `featureGates`
        kubeProxy: {flags: {config: a}} => use `config`
        etcd: {flags: {initial-cluster-state: new}} => skeg keeps the members
        etcd: {env: {ETCD_DATA_DIR: /a}} => stands for a flag that skeg manages
        etcd: {env: {1A: a}} => not the name of a variable
        etcd: {featureGates: {A: true}} => etcd has no Kubernetes feature gates
        kubelet: {featureGates: {'A,B': true}} => not the name of a feature gate
        controllerManager: {config: {a: b}} => has no configuration file
        kubelet: {files: [{path: /a}]} => exactly one of
        kubelet: {files: [{path: /a, content: a, from: b}]} => exactly one of
        kubelet: {files: [{path: /a/../b, content: a}]} => not a clean absolute path
        kubelet: {files: [{path: /a, content: a}, {path: /a, content: a}]} => this path appears twice
        etcd: {files: [{path: /a, content: a}]}, kubelet: {files: [{path: /a, content: b}]} => two different texts
        coredns: {replicas: 0} => from 1 to 100
        coredns: {forward: [dns.example.com]} => not the address of a DNS server
        coredns: {forward: [10.0.0.2], corefile: a} => no effect beside `corefile`
        coredns: {corefile: ''} => the Corefile is empty"#,
    );
}

#[test]
fn versions_times_hooks_and_urls_are_checked() {
    refused(
        "%",
        r#"
        version: 1.30 => Kubernetes 1.30 is too old
        version: 1.4 => if a tool made this of 1.40
        version: latest => not a Kubernetes version
        certificates: {lifetime: 119s} => from 2m to 3650d
        upgrade: {drainTimeout: 0s} => from 1s to 7d
        hooks: {afterStart: [{command: []}]} => the command has no program
        hooks: {afterStart: [{command: echo hello}]} => expected a list
        hooks: {beforeRoll: [{command: [a, "\0"]}]} => NUL
        proxy: {http: 'proxy:3128'} => not a usable URL
        proxy: {https: 'http://a:b@proxy'} => the cluster file holds no secret
        proxy: {noProxy: ['a,b']} => an item of its own
        artifacts: {mirror: 'ftp://a'} => not a usable URL
        artifacts: {source: packages, downloadOnHosts: true} => cannot download from `packages`"#,
    );
    refused(
        "controlPlane: {externalEtcd: {caFile: a, certFile: b, keyFile: c, endpoints: %",
        "
        []}} => needs an endpoint
        ['http://a:2379']}} => not a usable URL
        ['https://a']}}, components: {etcd: {flags: {a: b}}} => skeg runs no etcd",
    );
}

#[test]
fn clouds_refuse_what_their_services_would() {
    refused(
        "provider: {%}",
        "
        hetzner: {range: 10.96.0.0/16} => overlaps the default service range
        hetzner: {range: 8.8.0.0/16} => cannot be the network's range
        hetzner: {network: a, range: 10.0.0.0/16} => an existing network has its range
        hetzner: {private: true} => nothing could reach machines
        hetzner: {locations: [fsn1, fsn1]} => appears twice
        hetzner: {allowFrom: [192.0.2.7/24]} => is not an IPv4 range
        aws: {} => the file must name the region
        aws: {region: eu-west-1, range: 10.0.0.0/12} => from /16 to /24
        aws: {region: eu-west-1, subnets: [sg-1]} => like `subnet-0123abcd`
        aws: {region: eu-west-1, subnets: [subnet-1], zones: [eu-west-1a]} => existing subnets have their ranges
        aws: {region: eu-west-1, profile: 'a; b'} => this is not a profile's name
        aws: {region: eu-west-1, tags: {skeg.dev/cluster-id: a}} => skeg or AWS sets this tag
        ",
    );
    refused(
        "provider: {hetzner: {}}, %",
        "
        network: {pods: [10.244.0.0/16, 'fd01::/48']} => have no IPv6
        controlPlane: {machine: {extraDisksGiB: [5]}} => write 10 to 10240
        controlPlane: {machineOverrides: {1: {image: 'https://a.example/b'}}} => boots no image from a URL
        ",
    );
    refused(
        "provider: {aws: {region: eu-west-1}}, %",
        "controlPlane: {machine: {extraNetworks: [subnet-1]}} => no public address",
    );
}
