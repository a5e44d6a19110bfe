//! The rules that a host must meet.

use skeg_protocol::calls::{Preflight, Problem};
use skeg_protocol::{paths, ports};
use skeg_spec::{Family, Role};

use super::survey::Survey;

const MIB: u64 = 1 << 20;
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];

#[derive(Default)]
struct Report(Vec<Problem>);

impl Report {
    fn add(&mut self, what: impl Into<String>, remedy: impl Into<String>) {
        self.0.push(Problem { what: what.into(), remedy: remedy.into() });
    }
}

pub fn problems(host: &Survey, call: &Preflight) -> Vec<Problem> {
    let mut report = Report::default();
    system(&mut report, host, call);
    network(&mut report, host, call);
    if !host.claimed {
        room(&mut report, host, call);
        occupants(&mut report, host, call);
    }
    report.0
}

/// The first dotted number in a text.
fn version(text: &str) -> Vec<u32> {
    let start = text.trim_start_matches(|letter: char| !letter.is_ascii_digit());
    let number = start.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next().unwrap_or_default();
    number.split('.').map_while(|part| part.parse().ok()).collect()
}

fn system(report: &mut Report, host: &Survey, call: &Preflight) {
    if !host.has_manager {
        report.add("systemd is not running", "use a distribution that boots with systemd");
    }
    if version(&host.kernel) < vec![5, 13] {
        report.add(format!("kernel {} is older than 5.13", host.kernel), "install a newer kernel and reboot");
    }
    for module in &host.missing_modules {
        let remedy = "install the modules of the running kernel, or reboot into the kernel that is installed";
        report.add(format!("the kernel lacks {module}"), remedy);
    }
    for controller in CONTROLLERS.into_iter().filter(|controller| !host.controllers.contains(*controller)) {
        let remedy = format!("boot with cgroup_enable={controller}; in a container, delegate the controller");
        report.add(format!("the {controller} cgroup controller is off"), remedy);
    }
    match &host.nft {
        _ if call.brings_nft => {}
        None => report.add("nft is not installed", "install the nftables package"),
        Some(found) if version(found) < vec![1, 0, 1] => {
            report.add(format!("{} is older than 1.0.1", found.trim()), "upgrade the nftables package");
        }
        Some(_) => {}
    }
    if !host.programs_can_run {
        report.add(format!("{} is on a noexec mount", paths::PROGRAMS), "mount it, or /opt, with exec");
    }
    if host.cannot_label {
        report.add("SELinux is on, but restorecon is not installed", "install the policycoreutils package");
    }
}

fn network(report: &mut Report, host: &Survey, call: &Preflight) {
    for family in call.settings.services.iter().map(|range| Family::of(range.addr())) {
        if family == Family::IPv6 && host.ipv6_disabled {
            report.add("IPv6 is disabled", "set the disable_ipv6 sysctls to 0, and boot without ipv6.disable=1");
        } else if !host.routed_families.contains(&family) {
            let remedy = "add one, even to nowhere: the host can reach Services only through a route";
            report.add(format!("there is no default {family:?} route"), remedy);
        }
    }
    // The operator of a running node may have let pods through since, by rules of their own.
    if host.drops_forwarded && !host.claimed {
        let remedy = "set the policy to accept (iptables -P FORWARD ACCEPT), for later boots too";
        report.add("the firewall's forward policy drops pods' traffic", remedy);
    }
}

fn room(report: &mut Report, host: &Survey, call: &Preflight) {
    let least_memory = if call.settings.role == Role::ControlPlane { 1700 } else { 700 };
    for (what, found, least, remedy) in [
        ("memory", host.memory_bytes, least_memory, "use a larger machine"),
        ("free disk under /opt", host.free_for_programs, 1024, "free some space"),
        ("free disk under /var/lib", host.free_for_data, 2048, "free some space"),
    ] {
        if found < least * MIB {
            report.add(format!("there is {} MiB of {what}, less than {least} MiB", found / MIB), remedy);
        }
    }
}

fn occupants(report: &mut Report, host: &Survey, call: &Preflight) {
    let mut tcp =
        vec![ports::API, ports::KUBELET_HEALTH, ports::KUBE_PROXY_METRICS, ports::KUBELET, ports::KUBE_PROXY_HEALTH];
    if call.settings.role == Role::ControlPlane {
        tcp.extend([ports::API_SERVER, ports::CONTROLLER_MANAGER, ports::SCHEDULER]);
    }
    if call.runs_etcd {
        tcp.extend([ports::ETCD_CLIENT, ports::ETCD_PEER, ports::ETCD_METRICS]);
    }
    for (protocol, wanted, taken) in [("tcp", &tcp[..], &host.tcp_ports), ("udp", &[ports::VXLAN], &host.udp_ports)] {
        for port in wanted.iter().filter(|port| taken.contains(port)) {
            report.add(
                format!("{protocol} port {port} is in use"),
                format!("stop what `ss -lnp --{protocol} sport {port}` shows"),
            );
        }
    }
    // An etcd of the user's may share a host that needs none.
    for unit in host.rivals.iter().filter(|unit| call.runs_etcd || **unit != "etcd") {
        report.add(
            format!("{unit} is running or enabled"),
            format!("run `systemctl disable --now {unit}`, or uninstall it"),
        );
    }
    for folder in host.remains.iter().filter(|folder| call.runs_etcd || **folder != paths::ETCD_DATA) {
        let remedy = "if its cluster is gone for good, move that away";
        report.add(format!("{folder} holds data that is not skeg's"), remedy);
    }
}

#[cfg(test)]
mod tests {
    use skeg_protocol::HostSettings;

    use super::*;

    fn judge(role: Role, change: impl FnOnce(&mut Survey, &mut Preflight)) -> Vec<String> {
        let mut host = Survey {
            claimed: false,
            has_manager: true,
            kernel: "5.14.0-427.el9.x86_64".into(),
            nft: Some("nftables v1.0.1 (Fearless Fosdick #3)\n".into()),
            missing_modules: Vec::new(),
            controllers: CONTROLLERS.map(String::from).into(),
            tcp_ports: [22].into(),
            udp_ports: [53].into(),
            memory_bytes: 2000 * MIB,
            free_for_programs: 9000 * MIB,
            free_for_data: 9000 * MIB,
            programs_can_run: true,
            rivals: Vec::new(),
            remains: Vec::new(),
            routed_families: vec![Family::IPv4],
            ipv6_disabled: false,
            drops_forwarded: false,
            cannot_label: false,
        };
        let settings = HostSettings { role, pods: Vec::new(), services: vec!["10.96.0.0/12".parse().unwrap()] };
        let mut call = Preflight { settings, brings_nft: false, runs_etcd: role == Role::ControlPlane };
        change(&mut host, &mut call);
        problems(&host, &call).into_iter().map(|problem| problem.what).collect()
    }

    fn occupy(host: &mut Survey, _: &mut Preflight) {
        host.tcp_ports.insert(ports::ETCD_CLIENT);
        host.rivals.push("etcd");
        host.remains.push(paths::ETCD_DATA);
    }

    #[test]
    fn every_problem_is_in_one_report() {
        let found = judge(Role::ControlPlane, |host, call| {
            (host.kernel, host.nft) = ("5.4.200-generic".into(), Some("nftables v0.9.8 (E.D.S.)".into()));
            (host.memory_bytes, host.cannot_label, host.drops_forwarded) = (900 * MIB, true, true);
            host.controllers.remove("memory");
            call.settings.services.push("fd02::/112".parse().unwrap());
        });
        assert_eq!(
            found,
            [
                "kernel 5.4.200-generic is older than 5.13",
                "the memory cgroup controller is off",
                "nftables v0.9.8 (E.D.S.) is older than 1.0.1",
                "SELinux is on, but restorecon is not installed",
                "there is no default IPv6 route",
                "the firewall's forward policy drops pods' traffic",
                "there is 900 MiB of memory, less than 1700 MiB",
            ]
        );
    }

    #[test]
    fn the_hosts_nft_matters_only_when_none_is_brought() {
        assert_eq!(judge(Role::Worker, |host, _| host.nft = None), ["nft is not installed"]);
        assert!(judge(Role::Worker, |host, call| (host.nft, call.brings_nft) = (None, true)).is_empty());
    }

    #[test]
    fn another_etcd_is_in_the_way_only_of_a_new_member() {
        assert_eq!(judge(Role::ControlPlane, occupy).len(), 3);
        assert!(judge(Role::Worker, occupy).is_empty());
        let on_a_node = judge(Role::ControlPlane, |host, call| {
            occupy(host, call);
            host.claimed = true;
        });
        assert!(on_a_node.is_empty());
    }
}
