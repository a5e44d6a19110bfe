//! moto, which keeps the state of the emulated AWS.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use super::Reply;

pub fn venv() -> PathBuf {
    PathBuf::from(std::env::var("SKEG_LAB").unwrap_or("/var/tmp/skeg-lab".into())).join("venv")
}

/// The contents of the outermost elements of this name.
pub fn elements<'a>(xml: &'a str, name: &str) -> Vec<&'a str> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    let (mut found, mut depth, mut start) = (Vec::new(), 0, 0);
    for (at, _) in xml.match_indices('<') {
        if xml[at..].starts_with(&open) {
            (start, depth) = (if depth == 0 { at + open.len() } else { start }, depth + 1);
        } else if xml[at..].starts_with(&close) {
            depth -= 1;
            found.extend((depth == 0).then(|| &xml[start..at]));
        }
    }
    found
}

/// The content of the first element of this name.
pub fn text<'a>(xml: &'a str, name: &str) -> &'a str {
    elements(xml, name).first().copied().unwrap_or_default()
}

/// moto takes the region and the service from the signature, and checks nothing else of it.
pub fn signed_for(service: &str) -> BTreeMap<String, String> {
    let scope = format!("AWS4-HMAC-SHA256 Credential=test/20260101/{}/{service}/aws4_request", super::Aws::REGION);
    [("authorization".into(), scope)].into()
}

/// It ends with the test's process tree.
pub struct Moto {
    port: u16,
}

impl Moto {
    pub fn start() -> Self {
        let images = [
            ("0d1", "136693071363", "debian-13-amd64-20260601-2496", "x86_64", "2026-06-01"),
            ("0d2", "136693071363", "debian-13-amd64-20260101-2300", "x86_64", "2026-01-01"),
            ("0d3", "136693071363", "debian-13-arm64-20260602-2497", "arm64", "2026-06-02"),
            ("0d4", "136693071363", "debian-13-backports-amd64-20260701-2500", "x86_64", "2026-07-01"),
            ("0bad", "111111111111", "debian-13-amd64-20261201-2600", "x86_64", "2026-12-01"),
            (
                "0e1",
                "099720109477",
                "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20260101",
                "x86_64",
                "2026-01-01",
            ),
            (
                "0e2",
                "099720109477",
                "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20260101",
                "x86_64",
                "2026-01-01",
            ),
            ("0f1", "125523088429", "Fedora-Cloud-Base-AmazonEC2.x86_64-44-20260601.0", "x86_64", "2026-06-01"),
            ("0c1", "125523088429", "CentOS Stream 9 x86_64 20260601", "x86_64", "2026-06-01"),
            ("0a1", "764336703387", "AlmaLinux OS 10.1.20260518 x86_64", "x86_64", "2026-05-18"),
            ("0b1", "792107900819", "Rocky-9-EC2-Base-9.6-20250531.0.x86_64", "x86_64", "2025-05-31"),
        ];
        let images = images.map(|(id, owner, name, arch, date)| {
            json!({
                "ami_id": format!("ami-{id}"), "owner_id": owner, "name": name, "architecture": arch, "public": true,
                "creation_date": format!("{date}T00:00:00.000Z"), "root_device_name": "/dev/xvda", "root_device_type": "ebs",
            })
        });
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(json!(images).to_string().as_bytes()).unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = Command::new(venv().join("bin/moto_server"))
            .args(["-H", "127.0.0.1", "-p", &port.to_string()])
            .env("MOTO_AMIS_PATH", file.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::spawn(move || server.wait());
        let is_up = |_| {
            TcpStream::connect(("127.0.0.1", port)).map_err(|_| std::thread::sleep(Duration::from_millis(50))).is_ok()
        };
        assert!((0..2400).any(is_up), "moto did not start");
        let moto = Self { port };
        // It reads the images at the first call.
        moto.call("DescribeVpcs", &[]);
        moto
    }

    pub fn post(&self, headers: &BTreeMap<String, String>, parameters: &[(String, String)]) -> Reply {
        let body = reqwest::Url::parse_with_params("form:", parameters).unwrap().query().unwrap().to_owned();
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let head =
            format!("Host: 127.0.0.1\r\nAuthorization: {}\r\nContent-Length: {}", headers["authorization"], body.len());
        let request =
            format!("POST / HTTP/1.0\r\nContent-Type: application/x-www-form-urlencoded\r\n{head}\r\n\r\n{body}");
        stream.write_all(request.as_bytes()).unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).unwrap();
        let (status, answer) = (reply[9..12].parse().unwrap(), reply.split_once("\r\n\r\n").unwrap().1);
        assert!(status < 500, "moto broke down at {body}: {answer}");
        (status, answer.into())
    }

    /// Expects success.
    pub fn call(&self, action: &str, parameters: &[(&str, &str)]) -> String {
        let is_balancing = action.contains("LoadBalancer") || action.contains("Target");
        let (service, version) =
            if is_balancing { ("elasticloadbalancing", "2015-12-01") } else { ("ec2", "2016-11-15") };
        let all = [&[("Action", action), ("Version", version)], parameters].concat();
        let all: Vec<_> = all.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        let (status, reply) = self.post(&signed_for(service), &all);
        assert_eq!(status, 200, "{action}: {reply}");
        reply
    }
}
