//! The static pods and keys of one control plane.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use skeg_kube::items;
use skeg_pki::{Authority, EncryptionKey, Issuer, Keys, Secret, SigningKey};
use skeg_protocol::adopt::MANIFESTS;
use skeg_protocol::{Connection, paths};
use skeg_spec::Component::{self, ApiServer, ControllerManager, Etcd, Scheduler};
use skeg_spec::Overrides;

use super::files::{self, Mounts};
use super::flags::{self, Flags};
use super::{Findings, containerd::take};

const COMPONENTS: [Component; 4] = [Etcd, ApiServer, ControllerManager, Scheduler];

pub struct StaticPod {
    /// With the host's own paths.
    pub flags: Flags,
    env: BTreeMap<String, String>,
    mounts: Mounts,
    pub image: String,
}

#[derive(Default)]
pub struct StaticPods {
    pub own: BTreeMap<Component, StaticPod>,
    /// Whether there are any that are not kubeadm's.
    pub has_others: bool,
}

pub struct ControlPlane {
    pub overrides: BTreeMap<Component, Overrides>,
    pub keys: Keys,
    /// What its API server's certificate is for.
    pub names: Vec<String>,
    /// The endpoints of an etcd that is not a static pod, and the CA, certificate and key for it.
    pub external_etcd: Option<(Vec<String>, [Secret; 3])>,
}

/// The parser's message would quote a line, which may hold a secret.
pub fn yaml(text: &str, what: &str) -> Result<Value> {
    let value = serde_saphyr::from_str::<Value>(text).ok().filter(Value::is_object);
    value.with_context(|| format!("{what} is not a YAML mapping"))
}

impl StaticPod {
    fn parse(component: Component, pod: &Value, findings: &mut Findings) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (spec, container) = (&pod["spec"], &pod["spec"]["containers"][0]);
        if items(&spec["containers"]).count() != 1 || items(&spec["initContainers"]).count() != 0 {
            findings
                .problem(format!("the pod of {component} has further containers; give them a manifest of their own"));
        }
        let words: Vec<_> = items(&container["command"]).chain(items(&container["args"])).map(text).collect();
        let (mut flags, mounts) =
            (flags::parse(component, words.get(1..).unwrap_or_default(), findings), Mounts::of_pod(pod));
        mounts.resolve(&mut flags);
        let variables = || items(&container["env"]);
        if variables().any(|it| it["valueFrom"].is_object()) || words.iter().any(|word| word.contains("$(")) {
            findings.problem(format!("{component} takes a value from its pod, which a service does not have"));
        }
        let env = variables().map(|it| (text(&it["name"]), text(&it["value"]))).collect();
        Self { flags, env, mounts, image: text(&container["image"]) }
    }

    fn flag(&self, name: &str) -> Result<&str> {
        self.flags.get(name).map(String::as_str).with_context(|| format!("the API server has no `--{name}`"))
    }

    pub fn advertised(&self) -> Result<IpAddr> {
        self.flag("advertise-address")?.parse().context("the API server's `--advertise-address` is not an address")
    }
}

impl StaticPods {
    pub async fn read(connection: &Connection, findings: &mut Findings) -> Result<Self> {
        let mut pods = Self::default();
        for (path, text) in files::read_folder(connection, MANIFESTS).await? {
            let name = &path[MANIFESTS.len() + 1..];
            // The kubelet reads neither.
            if name.starts_with('.') || name.contains('/') {
                continue;
            }
            let own = COMPONENTS.into_iter().find(|component| name == format!("{component}.yaml"));
            match (own, yaml(text.expose(), &path)) {
                (Some(component), pod) => _ = pods.own.insert(component, StaticPod::parse(component, &pod?, findings)),
                (None, Ok(pod)) => pods.note_other(&path, &pod, findings),
                (None, Err(_)) => {}
            }
        }
        Ok(pods)
    }

    fn note_other(&mut self, path: &str, pod: &Value, findings: &mut Findings) {
        self.has_others = true;
        if COMPONENTS.iter().any(|component| pod["metadata"]["name"] == component.name()) {
            findings
                .problem(format!("{path} is a second manifest of one of kubeadm's pods; move it out of that folder"));
        }
        let admin = format!("{}/admin.conf", paths::KUBERNETES);
        if Mounts::of_pod(pod).shows_alone(&admin) {
            findings.problem(format!(
                "{path} mounts {admin}, which will only name its certificate; give it a kubeconfig of its own"
            ));
        }
    }
}

impl ControlPlane {
    pub async fn read(
        connection: &Connection,
        pods: &StaticPods,
        domain: &str,
        findings: &mut Findings,
    ) -> Result<Self> {
        let api_server = &pods.own[&ApiServer];
        let (address, mut overrides) = (api_server.advertised()?, BTreeMap::new());
        for (&component, pod) in &pods.own {
            let mut edits =
                Overrides { env: pod.env.clone(), ..flags::edits(component, &pod.flags, address, domain, findings) };
            pod.mounts.carry(connection, &mut edits, findings).await?;
            if component == Scheduler {
                fold_in_config(&mut edits)?;
            }
            overrides.insert(component, edits);
        }

        let in_pki = |name: String| format!("{}/{name}", paths::PKI);
        let serving = in_pki("apiserver.crt".into());
        let authorities =
            Issuer::ALL.map(|issuer| ["crt", "key"].map(|end| in_pki(format!("{}.{end}", issuer.stem()))));
        let by_flag = ["service-account-key-file", "service-account-signing-key-file", "encryption-provider-config"];
        let for_etcd = ["etcd-cafile", "etcd-certfile", "etcd-keyfile"];
        let named = by_flag.iter().chain(&for_etcd).filter_map(|flag| api_server.flags.get(*flag));
        let found = files::read(connection, authorities.iter().flatten().chain(named).chain([&serving])).await?;
        let file = |path: &str| found.get(path).cloned().with_context(|| format!("{path} is missing"));
        let named = |flag| file(api_server.flag(flag)?);
        let authority = |issuer: Issuer| {
            let [certificate, key] = &authorities[issuer as usize];
            let key = file(key).context("skeg issues certificates itself, so it needs the keys of the CAs")?;
            Authority::inherit(file(certificate)?.expose(), key)
                .with_context(|| format!("cannot sign with the key of {certificate}"))
        };

        let mut keys = Keys::generate()?;
        (keys.cluster, keys.front_proxy) = (authority(Issuer::Cluster)?, authority(Issuer::FrontProxy)?);
        keys.service_account =
            vec![SigningKey { public: named(by_flag[0])?.expose().into(), private: named(by_flag[1])? }];
        let mut rules = None;
        if api_server.flags.contains_key(by_flag[2]) {
            let text = named(by_flag[2])?;
            api_server.mounts.check_sockets(text.expose(), findings);
            rules = Some(yaml(text.expose(), "the EncryptionConfiguration")?["resources"].take());
        } else {
            findings.note("Secrets are not encrypted in etcd, and stay so until `skeg certs NAME --rotate encryption`");
        }
        keys.encryption = vec![EncryptionKey::inherit(rules)];
        let mut external_etcd = None;
        if pods.own.contains_key(&Etcd) {
            keys.etcd = authority(Issuer::Etcd)?;
        } else {
            let endpoints = api_server.flag("etcd-servers")?.split(',').map(String::from).collect();
            external_etcd = Some((endpoints, [named(for_etcd[0])?, named(for_etcd[1])?, named(for_etcd[2])?]));
        }
        Ok(Self { overrides, keys, names: skeg_pki::names_in(file(&serving)?.expose())?, external_etcd })
    }

    /// All that must be the same on every control plane. An outside etcd has no CA here.
    pub fn identity(&self) -> Value {
        let Keys { cluster, etcd, front_proxy, service_account, encryption } = &self.keys;
        let etcd =
            self.external_etcd.as_ref().map_or(serde_json::json!(etcd), |(endpoints, _)| endpoints.clone().into());
        serde_json::json!([cluster, etcd, front_proxy, service_account, encryption])
    }
}

/// skeg writes the scheduler's configuration file, and merges the user's into it.
fn fold_in_config(overrides: &mut Overrides) -> Result<()> {
    let Some(path) = overrides.flags.remove("config") else { return Ok(()) };
    let file = overrides.files.extract_if(.., |file| file.path == path).next();
    let mut config = yaml(&file.and_then(|file| file.content).unwrap_or_default(), &path)?;
    ensure!(take(&mut config, "/apiVersion") == "kubescheduler.config.k8s.io/v1", "{path} is not of version v1");
    ["/kind", "/clientConnection/kubeconfig"].iter().for_each(|field| drop(take(&mut config, field)));
    overrides.config = serde_json::from_value(config)?;
    Ok(())
}
