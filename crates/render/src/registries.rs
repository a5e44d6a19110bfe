//! How containerd reaches registries.

use anyhow::Result;
use serde_json::{Value, json};
use skeg_spec::{Endpoint, Registry};

use crate::builder::Builder;
use crate::toml_text::quoted;

const FOLDER: &str = "/etc/containerd/certs.d";

/// Writes each registry's files, and answers the `registry` section of containerd's configuration.
///
/// Logins go there because containerd picks them by the host that it is talking to. One given to the kubelet would
/// also be sent to every mirror.
pub(crate) fn configure(service: &mut Builder, major: u32) -> Result<Value> {
    let (registries, mut section) = (&service.cluster.spec.registries, json!({"config_path": FOLDER}));
    for registry in registries {
        if let Some(file) = &registry.ca_file {
            service.public_file(&path(registry, "ca.crt"), service.input(file)?);
        }
        if let Some((username, file)) = registry.username.as_ref().zip(registry.password_file.as_ref()) {
            let login = json!({"username": username, "password": service.input(file)?});
            section["configs"][Registry::api_host(&registry.host)]["auth"] = login;
        }
        service.public_file(&path(registry, "hosts.toml"), hosts(registries, registry, major));
    }
    Ok(section)
}

fn path(registry: &Registry, file: &str) -> String {
    format!("{FOLDER}/{}/{file}", if registry.host == Registry::ANY { "_default" } else { &registry.host })
}

/// containerd tries each `host` in the order of the text, and then the `server`, which defaults to the registry.
fn hosts(registries: &[Registry], registry: &Registry, major: u32) -> String {
    let settings = |endpoint: &Endpoint| {
        let trusted = endpoint.settings.filter(|its| its.ca_file.is_some());
        let ca = trusted.map(|its| format!("ca = {}\n", quoted(&path(its, "ca.crt")))).unwrap_or_default();
        format!("override_path = true\n{ca}")
    };
    let mut endpoints = Endpoint::all(registries, &registry.host);
    let server = endpoints.pop_if(|_| registry.host != Registry::ANY || registry.mirrors_only);
    let server = server.map(|server| format!("server = {}\n{}", quoted(&server.api), settings(&server)));
    let mirror = |mirror: &Endpoint| {
        let (name, lines) =
            (quoted(&mirror.api), format!("capabilities = [\"pull\", \"resolve\"]\n{}", settings(mirror)));
        // containerd 1 ignores the whole file if a heading has an IPv6 address, and 2 sees only hosts with a heading.
        match major {
            1 => lines.lines().map(|line| format!("{name}.{line}\n")).collect(),
            _ => format!("\n[host.{name}]\n{lines}"),
        }
    };
    format!("{}\n[host]\n{}", server.unwrap_or_default(), endpoints.iter().map(mirror).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_keep_their_order_and_their_own_authority_and_the_registry_comes_last_unless_it_is_barred() {
        let mirrors = ["https://z.example.com/hub/", "http://a.example.com:5000/v2"];
        let registries: Vec<Registry> = serde_json::from_value(json!([
            {"host": "docker.io", "mirrors": mirrors},
            {"host": "quay.io", "mirrors": mirrors, "mirrorsOnly": true},
            {"host": "*", "mirrors": mirrors},
            {"host": "z.example.com", "caFile": "ca.pem"},
        ]))
        .unwrap();
        let asked = |number: usize| {
            let [dotted, text] = [1, 2].map(|major| hosts(&registries, &registries[number], major));
            assert_eq!(dotted.parse::<toml::Table>().unwrap(), text.parse::<toml::Table>().unwrap());
            let server = text.parse::<toml::Table>().unwrap().get("server").map(ToString::to_string);
            let listed = text.lines().filter_map(|line| line.strip_prefix("[host.")?.strip_suffix(']'));
            listed.chain(server.as_deref()).collect::<Vec<_>>().join(" ").replace('"', "")
        };
        let both = "https://z.example.com/v2/hub http://a.example.com:5000/v2";
        assert_eq!(asked(0), format!("{both} https://registry-1.docker.io/v2"));
        assert_eq!([asked(1), asked(2)], [both, both]);
        assert_eq!(hosts(&registries, &registries[0], 2).matches("certs.d/z.example.com/ca.crt").count(), 1);
    }
}
