//! Several people, and several copies of the state.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{Snapshot, assert_says};
use crate::lab::{self, Command, Hosts, Lab, Running, eventually};

const MOTO: &str = "127.0.0.1:5000";

/// A person's own age key and state folder, and the team's bucket.
fn by(person: &str, command: Command) -> Command {
    in_folder(person, command)
        .env("SKEG_STATE", "s3://team/skeg")
        .env("SKEG_STATE_IDENTITY", format!("{person}.key"))
        .env("AWS_ENDPOINT_URL_S3", format!("http://{MOTO}"))
        .env("AWS_ACCESS_KEY_ID", "test")
        .env("AWS_SECRET_ACCESS_KEY", "test")
}

fn in_folder(person: &str, command: Command) -> Command {
    command.env("SUDO_USER", person).env("SKEG_HOME", std::path::absolute(person).unwrap())
}

fn start_bucket(lab: &Lab) -> Running {
    let moto = Command::new(lab.prepared("venv/bin/moto_server")).words("-H 127.0.0.1 -p 5000").quiet().spawn();
    eventually("moto", || TcpStream::connect(MOTO).is_ok());
    let (mut socket, mut answer) = (TcpStream::connect(MOTO).unwrap(), String::new());
    write!(socket, "PUT /team HTTP/1.0\r\nHost: {MOTO}\r\n\r\n").unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("200 OK"), "{answer}");
    moto
}

#[test]
fn a_team_shares_a_cluster_and_its_runs_exclude_each_other() {
    lab::run(Hosts::count(3), |lab| {
        let _moto = start_bucket(lab);
        let [ana, bo] = ["ana", "bo"].map(|name| lab.sh("age-keygen -o $0.key; age-keygen -y $0.key").arg(name).ok());
        let mut cluster = lab.ssh_cluster("prod", &[1], &[]);
        cluster.set("controlPlane.schedulable", true);

        // Ana's run cannot end while its host's etcd is held back, so the others are sure to meet it.
        let hold = "/run/systemd/system/etcd.service.d";
        let drop_in =
            "[Service]\nExecStartPre=sh -c 'until test -e /run/go; do sleep 0.1; done'\nTimeoutStartSec=600\n";
        lab.host(1).sh(&format!("mkdir {hold}; cat >{hold}/hold.conf")).stdin(drop_in).ok();
        let mut first = by("ana", cluster.apply()).env("SKEG_STATE_RECIPIENTS", &bo).spawn();
        assert!(first.until(|line| line.starts_with("host1: found etcd")));
        assert_says(&by("bo", cluster.apply()).exits(1), &["locked by ana@", "skeg apply"]);
        assert_says(&in_folder("cy", cluster.apply()).exits(1), &["10.77.0.11 is locked by ana@"]);
        first.kill();
        lab.host(1).sh("touch /run/go").ok();
        by("bo", cluster.apply()).ok();
        let history = by("ana", lab.skeg("history prod")).ok();
        let runs: Vec<_> = history.lines().skip(1).collect();
        assert!(runs.len() == 2 && runs[0].contains("ana@") && runs[0].contains("unfinished"), "{history}");
        assert!(runs[1].contains("bo@") && runs[1].contains("done"), "{history}");

        // Cy has no state at first, and later one that knows nothing of the worker.
        assert_says(&in_folder("cy", cluster.apply()).exits(0), &["taking the keys", "is up to date"]);
        by("ana", cluster.set_hosts(&[1], &[2]).apply()).ok();
        let nodes = Snapshot::activity(lab, &[1, 2]);
        assert_says(&in_folder("cy", cluster.apply()).exits(0), &["taking the keys", "is up to date", "2 nodes"]);

        let other = lab.ssh_cluster("other", &[3], &[2]);
        assert_says(&other.apply().exits(1), &["10.77.0.12: it is a node of another cluster, named `prod`"]);
        assert_says(&lab.skeg("delete --yes -f").arg(other.file()).exits(2), &["no cluster named `other`"]);
        nodes.assert_unchanged();

        let recipients = by("bo", lab.skeg("recipients prod")).ok();
        assert!(recipients.contains(&ana) && recipients.contains(&bo), "{recipients}");
        let secret = lab.sh("grep SECRET bo.key").ok();
        let mistake = by("ana", lab.skeg("recipients prod --drop")).arg(&secret).quiet().exits(2);
        assert!(!mistake.stderr.contains(&secret));
        assert_eq!(by("ana", lab.skeg("recipients prod --drop")).arg(&bo).ok(), ana);
        assert_says(&by("bo", lab.skeg("kubeconfig prod")).exits(1), &["not encrypted to the key in bo.key"]);
        assert_says(&in_folder("cy", lab.skeg("recipients prod")).exits(2), &["in a folder"]);

        lab.host(2).sh("systemctl stop ssh").ok();
        assert_says(&by("ana", lab.skeg("delete prod --yes")).exits(1), &["`host2` was not cleaned", "--force"]);
        by("ana", lab.skeg("delete prod --yes --force")).ok();
        assert!(!by("ana", lab.skeg("list")).ok().contains("prod"));
    });
}
