//! What every service has in common: skeg's own settings first, the user's overrides on top.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;
use skeg_pki::{Issuer, Profile, Secret, Usage};
use skeg_protocol::files::{PRIVATE, PUBLIC};
use skeg_protocol::{File, Probe, Program, Service, paths, ports};
use skeg_spec::{Component, Overrides};

use crate::{Cluster, Target};

pub(crate) struct Builder<'a> {
    pub cluster: &'a Cluster<'a>,
    pub target: Target<'a>,
    pub programs: Vec<&'a Program>,
    pub env: BTreeMap<String, String>,
    pub flags: BTreeMap<String, String>,
    pub needs: Vec<Probe>,
    component: Component,
    files: BTreeMap<String, File>,
    links: BTreeMap<String, String>,
    certificates: BTreeMap<String, Profile>,
}

/// Who a certificate says its holder is.
pub(crate) struct Subject<'a> {
    pub issuer: Issuer,
    pub name: &'a str,
    pub group: Option<&'a str>,
}

impl<'a> Subject<'a> {
    pub fn user(name: &'a str, group: Option<&'a str>) -> Self {
        Self { issuer: Issuer::Cluster, name, group }
    }
}

/// The API as everything on a node reaches it: through the agent's balancer.
pub(crate) fn balancer() -> String {
    format!("https://127.0.0.1:{}", ports::API)
}

pub(crate) fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

impl<'a> Builder<'a> {
    pub fn new(cluster: &'a Cluster<'a>, target: Target<'a>, component: Component) -> Self {
        Self {
            cluster,
            target,
            component,
            programs: target.programs(component),
            env: BTreeMap::new(),
            flags: BTreeMap::new(),
            needs: Vec::new(),
            files: BTreeMap::new(),
            links: BTreeMap::new(),
            certificates: BTreeMap::new(),
        }
    }

    pub fn flag(&mut self, name: &str, value: impl Display) {
        self.flags.insert(name.into(), value.to_string());
    }

    pub fn public_file(&mut self, path: &str, content: impl Into<Secret>) -> String {
        self.files.insert(path.into(), File { content: content.into(), mode: PUBLIC });
        path.into()
    }

    pub fn private_file(&mut self, path: &str, content: impl Into<Secret>) -> String {
        self.files.insert(path.into(), File { content: content.into(), mode: PRIVATE });
        path.into()
    }

    pub fn link(&mut self, folder: &str, program: &Program, executable: &str) {
        self.links.insert(format!("{folder}/{executable}"), program.path(executable));
    }

    /// Writes the certificates that `issuer` is trusted by, and returns their file.
    pub fn trust(&mut self, issuer: Issuer) -> String {
        self.public_file(&format!("{}.crt", authority_stem(issuer)), self.cluster.keys.trust(issuer))
    }

    /// Puts an authority's key on this node, where kubeadm would.
    pub fn authority_key(&mut self, issuer: Issuer) -> String {
        self.private_file(&format!("{}.key", authority_stem(issuer)), self.cluster.keys.signer(issuer).key.clone())
    }

    /// Asks for a certificate, and returns the files of it and of its key.
    pub fn certificate(&mut self, stem: &str, subject: Subject, usage: Usage, names: Vec<String>) -> (String, String) {
        let Subject { issuer, name, group } = subject;
        let lifetime = self.cluster.spec.certificates.lifetime.0;
        let profile =
            Profile { issuer, common_name: name.into(), group: group.map(Into::into), names, usage, lifetime };
        self.certificates.insert(stem.into(), profile);
        self.trust(issuer);
        (format!("{stem}.crt"), format!("{stem}.key"))
    }

    /// Asks for a certificate and names its files in two flags.
    pub fn certificate_flags(
        &mut self,
        flags: [&str; 2],
        stem: &str,
        subject: Subject,
        usage: Usage,
        names: Vec<String>,
    ) {
        let (certificate, key) = self.certificate(stem, subject, usage, names);
        self.flag(flags[0], certificate);
        self.flag(flags[1], key);
    }

    /// Writes `/etc/kubernetes/NAME.conf` for a client certificate at `stem`, and returns that path.
    pub fn kubeconfig(&mut self, name: &str, stem: &str, subject: Subject) -> String {
        let (certificate, key) = self.certificate(stem, subject, Usage::Client, Vec::new());
        let config = skeg_pki::linked_kubeconfig(name, &balancer(), paths::CA, &certificate, &key);
        self.private_file(&format!("{}/{name}.conf", paths::KUBERNETES), format!("{config:#}\n"))
    }

    pub fn needs_api(&mut self) {
        self.needs.push(Probe::Http(format!("{}/readyz", balancer())));
    }

    /// The node's own name and addresses, for a serving certificate.
    pub fn own_names(&self) -> Vec<String> {
        let addresses = self.target.member.bare_addresses().into_iter().map(|address| address.to_string());
        std::iter::once(self.target.member.name.clone()).chain(addresses).collect()
    }

    pub fn input(&self, path: &Path) -> Result<Secret> {
        self.cluster.inputs.get(path).cloned().with_context(|| format!("{} has not been read", path.display()))
    }

    /// The user's overrides, the more particular last.
    fn overrides(&self) -> Vec<&'a Overrides> {
        let (spec, all) = (self.cluster.spec, &self.cluster.spec.components);
        match self.component {
            Component::Agent => Vec::new(),
            Component::Etcd => vec![&all.etcd],
            Component::ApiServer => vec![&all.api_server],
            Component::ControllerManager => vec![&all.controller_manager],
            Component::Scheduler => vec![&all.scheduler],
            Component::Containerd => vec![&all.containerd],
            Component::KubeProxy => vec![&all.kube_proxy],
            Component::Kubelet => {
                [&all.kubelet].into_iter().chain(self.target.member.pool(spec).map(|pool| pool.kubelet)).collect()
            }
        }
    }

    pub fn feature_gates(&self) -> BTreeMap<String, bool> {
        let own = self.overrides().into_iter().flat_map(|overrides| &overrides.feature_gates);
        self.cluster.spec.feature_gates.iter().chain(own).map(|(gate, on)| (gate.clone(), *on)).collect()
    }

    /// `config` with the user's changes merged in.
    pub fn overridden(&self, mut config: Value) -> Value {
        for overrides in self.overrides() {
            json_patch::merge(&mut config, &Value::Object(overrides.config.clone()));
        }
        config
    }

    pub fn apply_flag_overrides(&mut self) {
        if self.cluster.spec.is_hosted() {
            crate::hosted::adapt(self, self.component);
        }
        self.flags.extend(self.overrides().into_iter().flat_map(|overrides| overrides.flags.clone()));
    }

    /// `command` comes before the flags; its first word is an executable of the component's own program.
    pub fn finish(mut self, command: &[&str], health: Probe) -> Result<Service> {
        for overrides in self.overrides() {
            self.env.extend(overrides.env.clone());
            for file in &overrides.files {
                let content = file.from.as_ref().map(|from| self.input(from)).transpose()?;
                self.private_file(
                    &file.path,
                    content.unwrap_or_else(|| file.content.clone().unwrap_or_default().into()),
                );
            }
        }
        self.bypass_proxy();
        let program = self.programs.first().with_context(|| format!("the release has no {}", self.component))?;
        let words = command[1..].iter().map(|word| word.to_string());
        let flags = self.flags.iter().map(|(name, value)| format!("--{name}={value}"));
        Ok(Service {
            component: self.component,
            version: program.version,
            emulates: self.target.emulates,
            command: [program.path(command[0])].into_iter().chain(words).chain(flags).collect(),
            env: self.env,
            files: self.files,
            links: self.links,
            certificates: self.certificates,
            needs: self.needs,
            health,
        })
    }

    /// Names links rather than nodes, so that a new node restarts nothing.
    fn bypass_proxy(&mut self) {
        let spec = self.cluster.spec;
        let has_proxy = self.env.keys().any(|name| matches!(&*name.to_uppercase(), "HTTP_PROXY" | "HTTPS_PROXY"));
        let given: Vec<_> = ["NO_PROXY", "no_proxy"].iter().filter_map(|name| self.env.get(*name).cloned()).collect();
        let may_use_proxy = has_proxy || !given.is_empty() || self.component == Component::Containerd;
        let links = self.target.member.addresses.iter().map(ipnet::IpNet::trunc);
        let ranges = links.chain(spec.network.pod_ranges()).chain(spec.network.service_ranges());
        let bypass = (["localhost", "127.0.0.0/8", "::1", ".svc"].map(String::from).into_iter())
            .chain([format!(".{}", spec.network.dns_domain)])
            .chain(ranges.map(|range| range.to_string()))
            .chain(self.cluster.virtual_ip.map(|address| address.to_string()))
            .chain(spec.control_plane.endpoint_parts().map(|(host, _)| host))
            .chain(spec.proxy.no_proxy.iter().cloned())
            .chain(given.into_iter().filter(|list| !list.is_empty()));
        // A proxy that the host sets for all services must not catch the cluster's own traffic.
        self.env.insert("NO_PROXY".into(), if may_use_proxy { joined(bypass) } else { "*".into() });
    }
}

fn authority_stem(issuer: Issuer) -> String {
    pki(issuer.stem())
}

pub(crate) fn pki(name: &str) -> String {
    format!("{}/{name}", paths::PKI)
}
