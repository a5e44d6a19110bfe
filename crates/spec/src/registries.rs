//! Image registries: their mirrors, authorities and logins.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Registry {
    /// `HOST` or `HOST:PORT`, as images name it. `*` gives mirrors to every registry that has no entry.
    pub host: String,
    /// URLs to try first, in order. A mirror's own CA and login go in an entry for its host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mirrors: Vec<String>,
    /// Never turn to the registry itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mirrors_only: bool,
    /// It speaks HTTP without TLS.
    #[serde(default, rename = "plainHTTP", skip_serializing_if = "is_default")]
    pub plain_http: bool,
    /// Authorities to trust for this host, besides the system's.
    #[schemars(extend("format" = "path"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub username: Option<String>,
    /// A file that holds the password or access token.
    #[schemars(extend("format" = "path"))]
    #[serde(default, skip_serializing_if = "is_default")]
    pub password_file: Option<PathBuf>,
}

/// One place to ask for a registry's images.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint<'a> {
    /// Where its API is. A repository's name follows, after a slash.
    pub api: String,
    /// The entry of the host that answers there, and so the only login that it may be sent.
    pub settings: Option<&'a Registry>,
}

impl Registry {
    pub const ANY: &'static str = "*";
    pub const DOCKER_HUB: &'static str = "docker.io";

    /// The host that serves the images which name `host`.
    pub fn api_host(host: &str) -> &str {
        if host == Self::DOCKER_HUB { "registry-1.docker.io" } else { host }
    }

    pub fn find<'a>(registries: &'a [Self], host: &str) -> Option<&'a Self> {
        registries.iter().find(|registry| Self::api_host(&registry.host) == Self::api_host(host))
    }
}

impl<'a> Endpoint<'a> {
    /// The registry itself.
    pub fn of_host(registries: &'a [Registry], host: &str) -> Self {
        let settings = Registry::find(registries, host);
        let scheme = if settings.is_some_and(|registry| registry.plain_http) { "http" } else { "https" };
        Self { api: format!("{scheme}://{}/v2", Registry::api_host(host)), settings }
    }

    /// The path of a mirror's URL is the project or folder that holds its repositories.
    pub fn of_mirror(registries: &'a [Registry], url: &str) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or(("https", url));
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        let api = format!("{scheme}://{host}/v2/{}", path.strip_prefix("v2/").unwrap_or(path));
        let api = if path == "v2" { url } else { api.trim_end_matches('/') };
        Self { api: api.into(), settings: Registry::find(registries, host) }
    }

    /// Where to ask for the images that name `host`, in order.
    pub fn all(registries: &'a [Registry], host: &str) -> Vec<Self> {
        let entry = Registry::find(registries, host).or_else(|| Registry::find(registries, Registry::ANY));
        let mirrors = entry.iter().flat_map(|entry| &entry.mirrors).map(|url| Self::of_mirror(registries, url));
        let is_asked = host != Registry::ANY && !entry.is_some_and(|entry| entry.mirrors_only);
        mirrors.chain(is_asked.then(|| Self::of_host(registries, host))).collect()
    }
}

/// Whether the first part of an image's name is a registry, and not an account on Docker Hub.
pub fn is_registry_host(text: &str) -> bool {
    (text.contains(['.', ':']) || text == "localhost")
        && crate::syntax::host_and_port(text).is_some()
        && !crate::syntax::is_bare_ipv6(text)
}

/// Whether `text` can follow the registry in an image's name.
pub fn is_repository_path(text: &str) -> bool {
    let is_part = |part: &str| {
        crate::syntax::is_made_of(part, "._-")
            && part.trim_matches(['.', '_', '-']) == part
            && !part.contains(|letter: char| letter.is_ascii_uppercase())
    };
    text.split('/').all(is_part)
}

/// Whether `text` is `HOST[:PORT][/PATH]`.
pub fn is_image_repository(text: &str) -> bool {
    text.split_once('/')
        .map_or(is_registry_host(text), |(host, path)| is_registry_host(host) && is_repository_path(path))
}
