//! How a control plane's services are published, in the order of their names.

use serde_json::{Value, json};

use crate::flags::Flags;

fn entry(service: &str, strategy: Value) -> Value {
    json!({"service": service, "servicePublishingStrategy": strategy})
}

pub fn node_ports(address: &str) -> Value {
    let strategy = json!({"type": "NodePort", "nodePort": {"address": address}});
    ["APIServer", "Ignition", "Konnectivity", "OAuthServer", "OIDC"].map(|name| entry(name, strategy.clone())).into()
}

/// Routes, and by default a load balancer for the API server.
#[derive(Default)]
pub struct Ingress<'a> {
    pub routes_api: bool,
    pub balances_oauth: bool,
    /// The cluster and the domain after which hosts are named.
    pub hosts: Option<(&'a str, &'a str)>,
    /// Whether nodes reach the control plane privately, so that what only they use needs no host name.
    pub has_private_path: bool,
}

impl<'a> Ingress<'a> {
    pub fn unnamed(flags: &Flags) -> Self {
        Self { routes_api: !flags.external_dns_domain.is_empty(), ..Self::default() }
    }

    pub fn named(flags: &'a Flags, endpoint_access: &str) -> Self {
        let unnamed = Self::unnamed(flags);
        let hosts = unnamed.routes_api.then_some((&*flags.name, &*flags.external_dns_domain));
        Self { hosts, has_private_path: endpoint_access != "Public", ..unnamed }
    }

    pub fn services(&self) -> Value {
        let publish = |(service, prefix, is_balanced, is_named): (&str, &str, bool, bool)| {
            let (kind, field) = if is_balanced { ("LoadBalancer", "loadBalancer") } else { ("Route", "route") };
            let mut strategy = json!({"type": kind});
            if let Some((cluster, domain)) = self.hosts.filter(|_| is_named) {
                strategy[field] = json!({"hostname": format!("{prefix}-{cluster}.{domain}")});
            }
            entry(service, strategy)
        };
        let services = [
            ("APIServer", "api", !self.routes_api, true),
            ("Ignition", "ignition", false, !self.has_private_path),
            ("Konnectivity", "konnectivity", false, !self.has_private_path),
            ("OAuthServer", "oauth", self.balances_oauth, true),
        ];
        services.map(publish).into()
    }
}
