//! Flux's objects.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use skeg_render::managed::{KUBECONFIG_KEY, Managed};
use skeg_spec::{Cloud, Cluster};

use crate::layout::{Paths, Profile, read_input};
use crate::{bad_input, git, refuse};

/// Flux's namespace, and the name of its repository there, as `flux bootstrap` has them.
pub const SYSTEM: &str = "flux-system";
pub const KEY_SECRET: &str = "sops-age";
/// What a Kustomization's folder holds. With it in the spec, a condition of an earlier commit is a stale one.
pub const DIGEST: &str = "skeg.dev/digest";

pub fn namespace(cluster: &Cluster) -> &str {
    cluster.metadata.namespace.as_deref().unwrap_or(SYSTEM)
}

fn kustomization(namespace: &str, name: &str, folder: &str) -> Value {
    json!({
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "sourceRef": {"kind": "GitRepository", "name": SYSTEM, "namespace": SYSTEM},
            "path": format!("./{folder}"),
            "decryption": {"provider": "sops", "secretRef": {"name": KEY_SECRET}},
            "prune": true,
            "interval": "10m",
            "retryInterval": "30s",
            "timeout": "5m",
        },
    })
}

fn on_management(cluster: &Cluster, prefix: &str, folder: &str, digest: &str) -> Value {
    let mut object = kustomization(namespace(cluster), &format!("{prefix}-{}", cluster.metadata.name), folder);
    object["spec"]["commonMetadata"] = json!({"annotations": {DIGEST: digest}});
    object
}

/// Has the management cluster apply what makes the cluster.
pub fn maker(cluster: &Cluster, digest: &str) -> Value {
    on_management(cluster, "cluster", &Paths(&cluster.metadata.name).profile(Profile::Infrastructure), digest)
}

/// Has the management cluster install Flux on the cluster. It is tried again until there is a kubeconfig.
pub fn installer(cluster: &Cluster, digest: &str) -> Vec<Value> {
    let name = &cluster.metadata.name;
    let mut object = on_management(cluster, "flux-on", &Paths(name).at("flux"), digest);
    let (spec, mut objects) = (&mut object["spec"], Vec::new());
    spec["dependsOn"] = json!([{"name": format!("cluster-{name}")}]);
    // Pruning a cluster that is being destroyed would never end.
    spec["prune"] = json!(false);
    let check = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "namespace": SYSTEM});
    spec["healthChecks"] = json!(["source-controller", "kustomize-controller"].map(check));
    spec["kubeConfig"] = match Managed::of(cluster) {
        // The kubeconfig that Crossplane writes for GKE has no user in it, so Flux comes as its own Google identity.
        Some(Managed { cloud: Cloud::Gke(gke), .. }) => {
            let path = format!("projects/{}/locations/{}/clusters/{name}", gke.project, gke.location);
            let metadata = json!({"name": format!("flux-on-{name}"), "namespace": namespace(cluster)});
            let data = json!({"provider": "gcp", "cluster": path});
            objects.push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
            json!({"configMapRef": {"name": metadata["name"]}})
        }
        Some(managed) => json!({"secretRef": {"name": managed.secret().1, "key": KUBECONFIG_KEY}}),
        None => json!({"secretRef": {"name": format!("{name}-kubeconfig")}}),
    };
    objects.push(object);
    objects
}

/// Has the cluster's own Flux follow its profiles.
pub fn sync(paths: Paths, url: &str, branch: &str, has_login: bool) -> Vec<Value> {
    let mut repository = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "GitRepository",
        "metadata": {"name": SYSTEM, "namespace": SYSTEM},
        "spec": {"url": url, "ref": {"branch": branch}, "interval": "1m"},
    });
    if has_login {
        repository["spec"]["secretRef"] = json!({"name": SYSTEM});
    }
    let mut before = None;
    let profiles = Profile::ORDER.map(|profile| {
        let mut object = kustomization(SYSTEM, &profile.name(), &paths.profile(profile));
        object["spec"]["wait"] = json!(true);
        if let Some(before) = before.replace(profile.name()) {
            object["spec"]["dependsOn"] = json!([{"name": before}]);
        }
        object
    });
    std::iter::once(repository).chain(profiles).collect()
}

/// A repository's URL as Flux takes it.
pub fn url(given: &str) -> Result<String> {
    git::refuse_credentials(given)?;
    match given.split_once(':') {
        Some(("http" | "https" | "ssh", rest)) if rest.starts_with("//") => Ok(given.into()),
        Some((host, path)) if !host.contains('/') && !path.starts_with("//") => {
            Ok(format!("ssh://{host}/{}", path.trim_start_matches('/')))
        }
        _ => refuse!("a cluster cannot reach {given}; name an https:// or ssh:// URL with --flux-url"),
    }
}

/// What installs Flux: a file, or else what the `flux` program prints.
pub fn components(file: Option<&Path>) -> Result<String> {
    let text = match file {
        Some(file) => read_input(file)?,
        None => {
            let output = Command::new("flux").args(["install", "--export"]).stdin(Stdio::null()).output();
            let output = output.context("cannot run `flux`; install it, or pass --flux-manifests or --no-bootstrap")?;
            ensure!(
                output.status.success(),
                "`flux install` failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            );
            String::from_utf8(output.stdout)?
        }
    };
    let objects = skeg_addons::objects(&text).context("cannot read Flux's manifests").map_err(bad_input)?;
    if objects.iter().any(|object| object["kind"] == "Secret") {
        refuse!("Flux's manifests hold a Secret, which would be committed as it is");
    }
    if !objects.iter().any(|object| object["metadata"]["name"] == "kustomize-controller") {
        refuse!("Flux's manifests have no kustomize-controller; `flux install --export` prints them");
    }
    Ok(text.replace("\r\n", "\n"))
}
