//! Measurements, for a release build on a quiet machine. They print their figures, and assert no duration.

use std::time::Instant;

use super::{assert_secrets, await_app, deploy, new_key, restore, write_secret};
use crate::lab::{self, Command, Hosts, Lab, SKEG};

const ETCDCTL: &str = "etcdctl --endpoints=https://127.0.0.1:2379 --cacert=/etc/kubernetes/pki/etcd/ca.crt \
    --cert=/etc/kubernetes/pki/etcd/healthcheck-client.crt --key=/etc/kubernetes/pki/etcd/healthcheck-client.key";

fn seconds(command: Command) -> f64 {
    let began = Instant::now();
    command.ok();
    began.elapsed().as_secs_f64()
}

/// Runs skeg, and returns what it said, its time, and the most memory that it or a child of its held, in MiB.
fn measure(lab: &Lab, words: &str) -> (String, f64, u64) {
    let script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2); \
        print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)";
    let began = Instant::now();
    let output = Command::new(lab.prepared("venv/bin/python")).arg("-c").arg(script).arg(SKEG).words(words).exits(0);
    (output.stderr, began.elapsed().as_secs_f64(), output.stdout.trim().parse().unwrap())
}

#[test]
#[ignore = "a measurement"]
fn restoring_against_creating() {
    lab::run(Hosts::count(4), |lab| {
        let (mut cluster, recipient) = (lab.ssh_cluster("prod", &[1], &[2]), new_key(lab, "backup.key"));
        let creating = seconds(cluster.apply());
        write_secret(&cluster, "before");
        deploy(&cluster);
        lab.skeg("backup prod --to prod.age --recipient").arg(&recipient).ok();
        [1, 2].into_iter().for_each(|number| lab.host(number).power_off());
        lab.sh(r#"rm -r "$SKEG_HOME" "$KUBECONFIG""#).ok();
        let restoring = seconds(restore(lab, cluster.set_hosts(&[3], &[4]), "prod.age"));
        assert_secrets(&cluster, "before");
        await_app(&cluster);
        println!("figure: create {creating:.1} s, restore {restoring:.1} s, ratio {:.2}", restoring / creating);
    });
}

#[test]
#[ignore = "a measurement"]
fn a_gibibyte_against_etcds_own_tools() {
    lab::run(Hosts::count(1), |lab| {
        let (cluster, recipient) = (lab.ssh_cluster("prod", &[1], &[]), new_key(lab, "backup.key"));
        let host = lab.host(1);
        cluster.apply().ok();
        write_secret(&cluster, "before");
        // Random, so that compression is no help.
        let put = format!("head -c 1048576 /dev/urandom | {ETCDCTL} --command-timeout=60s put /ballast/$n");
        host.sh(&format!("for n in $(seq 1024); do {put}; done >/dev/null; sync")).ok();

        let saving = seconds(host.sh(&format!("{ETCDCTL} snapshot save /var/tmp/etcd.db 2>&1")));
        let (_, backing_up, backup_memory) =
            measure(lab, &format!("backup prod --to prod.age --recipient {recipient}"));
        let etcdutl =
            "etcdutl snapshot restore /var/tmp/etcd.db --data-dir /var/tmp/etcd --bump-revision 9 --mark-compacted";
        let unpacking = seconds(host.sh(&format!("{etcdutl} 2>&1")));
        host.sh("rm -r /var/tmp/etcd /var/tmp/etcd.db; sync").ok();
        let (said, whole, restore_memory) =
            measure(lab, "restore -v --yes -f prod.yaml --from prod.age --identity backup.key");
        let step = |what: &str| -> f64 {
            let (_, rest) = said.split_once(&format!("{what}: done after ")).unwrap();
            rest.split(' ').next().unwrap().parse().unwrap()
        };
        let (checking, seeding) = (step("check the backup"), step("prepare the restored data"));
        assert_secrets(&cluster, "before");
        println!("figure: backup {backing_up:.1} s in {backup_memory} MiB, etcdctl {saving:.1} s");
        println!("figure: restore {whole:.1} s in {restore_memory} MiB, etcdutl {unpacking:.1} s");
        println!("figure: of the restore, checking {checking:.1} s, sending and etcdutl {seeding:.1} s");
        assert!(backup_memory < 100 && restore_memory < 100);
    });
}
