//! How a component in a pod differs from the same on a node.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use serde_json::json;
use skeg_protocol::certificates::{AGENT_STEM, AGENT_USER};
use skeg_protocol::hosted::{BACKUPS_VARIABLE, EGRESS_SOCKET, REPLICAS_VARIABLE, RUNTIME, SKEG, TUNNEL_PORT};
use skeg_protocol::{Facts, Probe, Service, paths, ports};
use skeg_spec::{CONTROL_PLANE_POOL, Component, Role};

use super::{Build, NAME, Tenant, address_for_pods};
use crate::builder::{Builder, Subject, balancer, pki};
use crate::{Member, Target};

impl Tenant<'_> {
    /// The same for every pod. What tells etcd's members apart is in their environment.
    pub(super) fn service(&self, build: Build, component: Component) -> Result<Service> {
        let member = Member {
            name: NAME.into(),
            role: Role::ControlPlane,
            pool: CONTROL_PLANE_POOL.into(),
            slot: 0,
            addresses: vec![std::net::IpAddr::from(Ipv4Addr::LOCALHOST).into()],
            host: None,
        };
        let Build { release, skeg, emulates, .. } = build;
        let emulates = emulates.filter(|_| !matches!(component, Component::Etcd | Component::Agent));
        let target = Target { member: &member, facts: &Facts::default(), release, skeg, emulates };
        if component == Component::Agent {
            return self.agent(Builder::new(&self.cluster, target, component));
        }
        let mut service = self.cluster.service(target, component)?;
        if component == Component::ApiServer {
            service.health = Probe::Http(format!("{}/readyz", balancer()));
        }
        if let Some(peer) = service.certificates.get_mut(&pki("etcd/peer")) {
            peer.names.push(format!("*.{}.svc", self.namespace));
        }
        Ok(service)
    }

    fn agent(&self, mut service: Builder) -> Result<Service> {
        let user = format!("{AGENT_USER}{NAME}");
        let subject = Subject::user(&user, Some("skeg:control-plane-agents"));
        service.kubeconfig("skeg-agent", AGENT_STEM, subject);
        service.env.insert(REPLICAS_VARIABLE.into(), self.cluster.spec.hosted_replicas().to_string());
        if let (Some(backups), Some(file)) = (&self.cluster.spec.backups, &self.hosted.backup_credentials_file) {
            service.env.insert(BACKUPS_VARIABLE.into(), backups.every.to_string());
            // Where a node has them. No other container gets this file.
            service.private_file("/root/.aws/credentials", service.input(file)?);
        }
        let health = Probe::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, TUNNEL_PORT)));
        let mut service = service.finish(&["skeg", "hosted", "serve"], health)?;
        service.command[0] = SKEG.into();
        Ok(service)
    }
}

/// Comes after a node's flags, and before the user's.
pub(crate) fn adapt(service: &mut Builder, component: Component) {
    match component {
        Component::Etcd => etcd(service),
        Component::ApiServer => api_server(service),
        Component::ControllerManager => service.flag("flex-volume-plugin-dir", format!("{RUNTIME}/volume-plugins")),
        Component::Scheduler => {}
        _ => return,
    }
    // Many idle control planes share a node, so memory counts for more here than the collector's time.
    service.env.insert("GOGC".into(), "50".into());
    service.env.insert("GODEBUG".into(), "disablethp=1".into());
}

fn etcd(service: &mut Builder) {
    service.env.clear();
    service.flags.retain(|flag, _| !["name", "initial-advertise-peer-urls"].contains(&flag.as_str()));
    service.flag("listen-client-urls", format!("https://127.0.0.1:{}", ports::ETCD_CLIENT));
    service.flag("listen-peer-urls", format!("https://0.0.0.0:{}", ports::ETCD_PEER));
    // A peer calls from its pod's address, which no certificate can name. Its certificate is still verified.
    let is_old = service.programs.first().is_some_and(|program| program.version.minor == 5);
    service.flag(&format!("{}peer-skip-client-san-verification", if is_old { "experimental-" } else { "" }), true);
}

fn api_server(service: &mut Builder) {
    let spec = service.cluster.spec;
    service.flag("bind-address", Ipv4Addr::UNSPECIFIED);
    service.flag("secure-port", ports::API);
    service.flag("advertise-address", address_for_pods(spec));
    service.flag("endpoint-reconciler-type", "none");
    // A webhook is then called at its pod's address, which tells the tunnel which node to ask.
    service.flag("enable-aggregator-routing", true);
    if spec.hosted_replicas() > 1 {
        // Time for the management cluster's Service to drop the pod.
        service.flag("shutdown-delay-duration", "5s");
    } else {
        // A lone one has nobody to make way for, and must not wait a minute for a connection that lingers.
        service.flag("shutdown-delay-duration", "0s");
        service.flag("shutdown-send-retry-after", true);
    }
    let connection = json!({"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": EGRESS_SOCKET}}});
    let egress = json!({
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    });
    let file = service.public_file(&format!("{}/egress.json", paths::KUBERNETES), format!("{egress:#}\n"));
    service.flag("egress-selector-config-file", file);
}
