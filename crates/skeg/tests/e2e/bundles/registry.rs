//! Debian's `docker-registry`, with TLS and a password, on the lab's workstation.

use std::time::Duration;

use serde_json::{Value, json};
use skeg_pki::{Authority, Issuer, Profile, Usage};

use crate::lab::{Command, Lab, Running};

pub const REGISTRY: &str = "10.77.0.1:5000";
/// The part of [`PASSWORD`] that no quoting changes.
pub const MARKER: &str = "marker-5e1d77";
pub const PASSWORD: &str = "marker-5e1d77 $x%n'#\"";
/// [`PASSWORD`] in bcrypt.
const HTPASSWD: &str = "robot:$2b$04$abcdefghijklmnopqrstuuin2pU3.Gp7yyccRu8qdOHh31H79Sqf.\n";

/// Makes the registry's files, and answers its entry in `registries`.
pub fn set_up(lab: &Lab) -> Value {
    let (authority, lifetime) = (Authority::generate("site").unwrap(), Duration::from_secs(86400));
    let (common_name, names) = ("registry".into(), vec!["10.77.0.1".into()]);
    let profile = Profile { issuer: Issuer::Cluster, common_name, group: None, names, usage: Usage::Server, lifetime };
    let pair = authority.issue(&profile).unwrap();
    let tls =
        json!({"certificate": lab.write("tls.crt", pair.certificate), "key": lab.write("tls.key", pair.key.expose())});
    let config = json!({
        "version": 0.1,
        "storage": {"filesystem": {"rootdirectory": lab.path("registry")}},
        "http": {"addr": REGISTRY, "tls": tls},
        "auth": {"htpasswd": {"realm": "site", "path": lab.write("htpasswd", HTPASSWD)}},
        "log": {"accesslog": {"disabled": true}},
    });
    lab.write("registry.yaml", config.to_string());
    // As an editor on Windows saves them.
    let saved = |name, text: &str| lab.write(name, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n")));
    let (ca, password) = (saved("site-ca.pem", &authority.certificate), saved("password", PASSWORD));
    json!({"host": REGISTRY, "caFile": ca, "username": "robot", "passwordFile": password})
}

/// It stops when dropped.
pub fn start() -> Running {
    let mut registry = Command::new("docker-registry").words("serve registry.yaml").quiet().spawn();
    assert!(registry.until(|line| line.contains("listening on")), "{}", registry.kill().stderr);
    registry
}
