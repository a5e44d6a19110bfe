//! What a resource may not ask for. Its author may use one namespace, and the controller may use them all.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skeg_engine::BadInput;
use skeg_spec::Cluster;
use skeg_state::SYSTEM_NAMESPACE;

use crate::refuse;
use crate::resource::Key;

const CLUSTER_FIELDS: [&str; 5] =
    ["server", "certificate-authority-data", "tls-server-name", "insecure-skip-tls-verify", "extensions"];
const USER_FIELDS: [&str; 3] = ["client-certificate-data", "client-key-data", "token"];

/// The file that a stored document was last given.
pub fn last_applied(document: &Value) -> Option<Cluster> {
    serde_json::from_value(document.get("delegated").unwrap_or(document).get("cluster")?.clone()).ok()
}

/// Checks a `spec` whose paths have come from references, and gives the cluster that the engine is to make of it.
pub fn admit(key: &Key, mut spec: Value, before: Option<&Cluster>) -> Result<Cluster> {
    let Key { namespace, name } = key;
    let is_empty = |list: &Value| list.as_array().is_none_or(Vec::is_empty);
    if spec["provider"].is_null() && spec["controlPlane"]["hosted"].is_object() && is_empty(&spec["workers"]) {
        spec["provider"] = json!({"ssh": {}});
    }
    let roll_hooks = ["beforeRoll", "afterRoll"].map(|moment| &spec["hooks"][moment]);
    if !roll_hooks.into_iter().all(is_empty) {
        refuse!("`hooks.beforeRoll` and `hooks.afterRoll` would run in the controller's pod");
    }
    let file = json!({"metadata": {"name": name, "namespace": namespace}, "spec": spec}).to_string();
    let mut cluster = skeg_spec::parse(&file, name, "/".as_ref()).map_err(describe)?.remove(0);
    let spec = &cluster.spec;
    if spec.provider.ssh.is_none() && spec.provider.cloud().is_none() {
        refuse!(
            "the `{}` provider would work in the controller's pod, and with its credentials; use `ssh`, `eks`, `aks` or `gke`",
            spec.provider.name()
        );
    }
    if spec.provider.cloud().is_some_and(|cloud| cloud.crossplane().kubeconfig.is_none()) {
        refuse!("the controller lends no credentials for Crossplane's objects; give `crossplane.kubeconfigSecretRef`");
    }
    if spec.artifacts.mirror.is_some() {
        refuse!("`artifacts.mirror` could supply programs that run in the controller's pod");
    }
    if let Some(hosted) = spec.control_plane.hosted.as_ref().filter(|hosted| hosted.kubeconfig.is_none()) {
        let came_with_it =
            before.is_some_and(|it| it.spec.is_hosted() && it.hosted_namespace() == cluster.hosted_namespace());
        if !came_with_it && (hosted.namespace.is_some() || name.contains("--")) {
            refuse!("`hosted: {{}}` chooses its own namespace: it takes no `namespace`, and no name with `--`");
        }
    }
    if let Some(before) = before {
        keep_omitted_counts(&mut cluster, before);
    }
    Ok(cluster)
}

/// Its Secrets hold every cluster's keys.
pub fn refuse_system_namespace(key: &Key) -> Result<()> {
    if key.namespace == SYSTEM_NAMESPACE {
        refuse!("`{SYSTEM_NAMESPACE}` is the controller's own; declare clusters in another namespace");
    }
    Ok(())
}

fn keep_omitted_counts(cluster: &mut Cluster, before: &Cluster) {
    let (spec, old) = (&mut cluster.spec, &before.spec);
    spec.control_plane.replicas = spec.control_plane.replicas.or(old.control_plane.replicas);
    for pool in &mut spec.workers {
        pool.replicas =
            pool.replicas.or(old.workers.iter().find(|old| old.name == pool.name).and_then(|it| it.replicas));
    }
}

fn describe(invalid: skeg_spec::Invalid) -> BadInput {
    let line = |problem: &skeg_spec::Problem| {
        format!("`{}`: {}; {}", problem.field.as_deref().unwrap_or("spec"), problem.message, problem.hint)
    };
    BadInput(invalid.problems.iter().map(line).collect::<Vec<_>>().join("\n"))
}

/// One context of a kubeconfig alone. It is refused if it names a file or a command.
pub fn plain_kubeconfig(content: &[u8], context: Option<&str>) -> Result<Vec<u8>> {
    // The parser's own message quotes the text, which holds a key.
    let text = skeg_spec::read_text(content)?;
    let file: Value = serde_saphyr::from_str(&text).ok().context("it is not a kubeconfig")?;
    let name = json!(context.or(file["current-context"].as_str()).context("it has no current context")?);
    let find = |kind: &str, name: &Value| {
        let entry = file[format!("{kind}s")].as_array().into_iter().flatten().find(|entry| entry["name"] == *name);
        entry.and_then(|entry| entry[kind].as_object()).with_context(|| format!("it has no {kind} {name}"))
    };
    let chosen = Value::from(find("context", &name)?.clone());
    let (cluster, user) = (find("cluster", &chosen["cluster"])?, find("user", &chosen["user"])?);
    let others = cluster.keys().filter(|field| !CLUSTER_FIELDS.contains(&field.as_str()));
    if let Some(field) = others.chain(user.keys().filter(|field| !USER_FIELDS.contains(&field.as_str()))).next() {
        anyhow::bail!("it has `{field}`, and the controller takes only embedded certificates or a token");
    }
    let plain = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    });
    Ok(plain.to_string().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_the_resource_omits_stays_as_it_was() {
        let key = Key { namespace: "team".into(), name: "shop".into() };
        let before = admit(&key, json!({"controlPlane": {"hosted": {}, "replicas": 3}}), None).unwrap();
        let after = admit(&key, json!({"controlPlane": {"hosted": {}}}), Some(&before)).unwrap();
        assert_eq!((after.spec.hosted_replicas(), &*after.hosted_namespace()), (3, "skeg-team--shop"));
    }
}
