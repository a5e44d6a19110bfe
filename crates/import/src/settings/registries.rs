//! Mirrors, authorities and logins of registries.

use std::collections::BTreeMap;

use skeg_spec::Registry;

use crate::draft::{Out, map};
use crate::source::Node;

pub const ALWAYS_VERIFIED: &str =
    "skeg always checks a registry's certificate; give its CA as `caFile`, or set `plainHTTP`";

/// By host.
#[derive(Default)]
pub struct Registries(BTreeMap<String, Out>);

impl Registries {
    /// `host` may be a URL.
    pub fn host(&mut self, host: &str) -> &mut Out {
        let host = host.split_once("://").map_or(host, |(_, rest)| rest).split('/').next().unwrap_or_default();
        let host =
            if ["registry-1.docker.io", "index.docker.io"].contains(&host) { Registry::DOCKER_HUB } else { host };
        self.0.entry(host.into()).or_insert_with(|| map! {"host": host})
    }

    pub fn mirror(&mut self, host: &str, source: &Node) {
        let Some(url) = source.read() else { return };
        let url = url.trim_end_matches('/');
        if url == "https://registry-1.docker.io" {
            return source.take();
        }
        // containerd is told where the API is, and skeg what comes before a repository's name.
        let url = url.strip_suffix("/v2").unwrap_or(url).replacen("/v2/", "/", 1);
        let scheme = if url.contains("://") { "" } else { "https://" };
        let name = url.rsplit("://").next().and_then(|rest| rest.split([':', '/']).next()).unwrap_or_default();
        if skeg_spec::is_dns_label(name) && name != "localhost" {
            source.remark("nodes must be able to resolve this name, and cannot if it is a Docker container's");
        }
        self.host(host).at("mirrors").push(Out::of(source, format!("{scheme}{url}")));
    }

    pub fn insecure(&mut self, source: &Node) {
        if source.peek().is_some_and(|text| text.trim().parse::<ipnet::IpNet>().is_ok()) {
            source.leave("skeg has no setting for a range of registries; give each one `plainHTTP` or `caFile`");
        } else if let Some(host) = source.read() {
            source
                .remark("it is taken to have no TLS; if it has a certificate of its own making, give `caFile` instead");
            self.host(host).set("plainHTTP", Out::of(source, true));
        }
    }

    /// The `username` and `password` of `settings`.
    pub fn login(&mut self, host: &str, settings: &Node) {
        let (user, password) = (Out::from(settings.get("username")), settings.get("password"));
        if !user.is_nothing() {
            let entry = self.host(host);
            let file = secret_file(entry.get("host").and_then(Out::as_str).unwrap_or_default());
            password.leave(format!("no password is copied; put it in the file `{file}`"));
            entry.merge(map! {"username": user, "passwordFile": file});
        }
    }

    pub fn write(self, spec: &mut Out) {
        let has_settings = |entry: &Out| entry.entries().filter(|(_, value)| !value.is_nothing()).count() > 1;
        spec.set("registries", self.0.into_values().filter(has_settings).collect::<Out>());
    }
}

/// Where the user is asked to put a secret.
pub fn secret_file(name: &str) -> String {
    let name: String = name
        .chars()
        .take(200)
        .map(|letter| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '-' })
        .collect();
    format!("secrets/{name}")
}
