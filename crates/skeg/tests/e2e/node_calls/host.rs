//! The calls that concern the host as a whole.

use skeg_protocol::{Probe, ProgramName, calls};
use skeg_spec::Component;

use super::node::{Manager, claim, converge, on_host, service, settings};
use crate::lab::eventually;

#[test]
fn preflight_names_everything_in_the_way_and_changes_nothing() {
    on_host(Manager::Systemd, |_, node| {
        let problems = || {
            let problems = node.call(calls::Preflight { settings: settings(), brings_nft: false, runs_etcd: true });
            problems.unwrap().into_iter().map(|problem| problem.what).collect::<Vec<_>>()
        };
        assert_eq!(problems(), [""; 0]);
        assert_eq!(node.sh("find /etc /opt /run /var/lib -name 'skeg*'; nft list tables").ok(), "");

        node.sh("mount -t tmpfs -o noexec,size=2g tmpfs /opt; ip -6 route delete default; iptables -P FORWARD DROP
                 systemd-run systemd-socket-activate -l 10250 -l /run/docker.sock true
                 mkdir -p /var/lib/etcd/member /etc/kubernetes/manifests; touch /var/lib/etcd/member/db")
            .ok();
        eventually("the listeners", || node.sh("ls /run/docker.sock").succeeds());
        assert_eq!(
            problems(),
            [
                "/opt/skeg/programs is on a noexec mount",
                "there is no default IPv6 route",
                "the firewall's forward policy drops pods' traffic",
                "tcp port 10250 is in use",
                "docker is running or enabled",
                "/var/lib/etcd holds data that is not skeg's",
            ]
        );
    });
}

#[test]
fn a_host_has_one_cluster_and_one_holder_at_a_time() {
    on_host(Manager::Systemd, |_, node| {
        let (first, lock) = (node.another_connection(), |holder: &str| calls::Lock { holder: holder.into() });
        assert_eq!(first.call(lock("ana")).unwrap(), None);
        assert_eq!(node.call(lock("bo")).unwrap().unwrap(), "ana");
        drop(first);
        eventually("the lock to come free", || node.call(lock("bo")).unwrap().is_none());

        node.claim();
        node.call(calls::WriteRecord(r#"{"serial":7}"#.into())).unwrap();
        for error in [node.failure(claim("other")), node.failure(calls::Reset { cluster_id: "other".into() })] {
            assert_eq!(error, "this host is node `host1` of another cluster, `test` (ID 0123)");
        }
        let observation = node.observe();
        let addresses: Vec<_> = observation.facts.addresses.iter().map(|own| own.address.addr().to_string()).collect();
        assert_eq!(addresses, [node.host.address.clone(), node.host.address6.clone()]);
        assert_eq!(observation.record_serial, Some(7));
        assert_eq!(node.sh("stat -c %a /etc/skeg/record.json; sysctl -n net.ipv6.conf.eth0.accept_ra").ok(), "600\n2");

        for file in ["fallback/etcd", "services/etcd", "host", "node"].map(|name| format!("/etc/skeg/{name}.json")) {
            node.sh(&format!(r#"echo '{{"format": 2}}' | install -D /dev/stdin {file}"#)).ok();
            let refusal = match file.contains("fallback") {
                true => node.failure(calls::Prune { keep: Vec::new() }),
                false => node.failure(calls::Observe),
            };
            assert_eq!(refusal, format!("cannot read {file}: it has format 2, which needs a newer skeg"));
            node.sh(&format!("rm {file}")).ok();
        }
    });
}

#[test]
fn programs_arrive_whole_and_go_only_when_nothing_uses_them() {
    on_host(Manager::Systemd, |_, node| {
        let runc = node.cached(ProgramName::Runc);
        let damaged = calls::Stage { program: runc.program, archive_digest: "0".repeat(64) };
        assert!(node.upload(damaged, &runc.archive).is_err() && node.observe().programs.is_empty());

        let names = [ProgramName::Etcd, ProgramName::Runc, ProgramName::Nft, ProgramName::CniPlugins];
        let [running, kept, linked, _unused] = names.map(|name| node.stage(name));
        node.sh(&format!(
            "rm -f /etc/protocols; systemd-run --service-type=exec {} --data-dir=/tmp/etcd",
            running.path("etcd")
        ))
        .ok();
        let mut proxy = service(Component::KubeProxy, &["/bin/sleep", "600"], Probe::Tcp(([127, 0, 0, 1], 22).into()));
        proxy.links.insert("/opt/skeg/bin/nft".into(), linked.path("nft"));
        node.call(converge(&proxy)).unwrap();
        node.sh("grep ^tcp /etc/protocols").ok();

        node.call(calls::Prune { keep: vec![kept.folder()] }).unwrap();
        assert_eq!(node.observe().programs, [running, kept, linked].map(|program| program.folder()).into());
    });
}
