//! What a resource may not ask for. Its author may use one namespace, and the controller may use them all.

use anyhow::Result;
use serde_json::{Value, json};
use skeg_engine::BadInput;
use skeg_spec::{Cluster, Maker, Provider};
use skeg_state::SYSTEM_NAMESPACE;

use crate::refuse;
use crate::resource::Key;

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
        refuse!("`hooks.beforeRoll` and `hooks.afterRoll` would run in the controller's pod; use the hooks of nodes");
    }
    let file = json!({"metadata": {"name": name, "namespace": namespace}, "spec": spec}).to_string();
    let mut cluster = skeg_spec::parse(&file, name, "/".as_ref()).map_err(describe)?.remove(0);
    let spec = &cluster.spec;
    admit_provider(&spec.provider)?;
    if spec.artifacts.mirror.is_some() {
        refuse!("`artifacts.mirror` could supply programs that run in the controller's pod; see `skeg fleet init -f`");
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

fn admit_provider(provider: &Provider) -> Result<()> {
    let name = provider.name();
    let (field, credentials) = match (provider.maker(), provider.cloud()) {
        (Some(Maker::Hetzner(hetzner)), _) => ("tokenFile", &hetzner.token_file),
        (Some(Maker::Aws(aws)), _) => ("credentialsFile", &aws.credentials_file),
        (_, Some(cloud)) => ("crossplane.kubeconfig", &cloud.crossplane().kubeconfig),
        _ if provider.ssh.is_some() => return Ok(()),
        _ => refuse!(
            "the `{name}` provider would work in the controller's pod, or run programs there; use `ssh`, `hetzner`, \
             `aws`, `eks`, `aks` or `gke`, or keep the cluster with `skeg apply`"
        ),
    };
    if credentials.is_none() {
        refuse!(
            "the controller lends no credentials; give `provider.{name}.{field}`, on a resource as `{field}SecretRef`"
        );
    }
    if provider.maker().is_some_and(|maker| maker.access().jump.as_ref().is_some_and(|jump| jump != "none")) {
        refuse!(
            "the controller has no key for `provider.{name}.ssh.jump`; run it where it reaches the machines directly"
        );
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_is_taken_only_with_credentials_of_the_resources_own() {
        let key = Key { namespace: "team".into(), name: "shop".into() };
        let verdict = |provider| admit(&key, json!({"provider": provider}), None).map_err(|error| error.to_string());
        verdict(json!({"hetzner": {"tokenFile": "a"}})).unwrap();
        verdict(json!({"aws": {"region": "eu-west-1", "credentialsFile": "a"}})).unwrap();
        for (provider, cause) in [
            (json!({"hetzner": {"context": "own"}}), "`tokenFileSecretRef`"),
            (json!({"hetzner": {"context": "own", "tokenFile": "a"}}), "keep either"),
            (json!({"aws": {"region": "eu-west-1"}}), "`credentialsFileSecretRef`"),
            (json!({"aws": {"region": "eu-west-1", "profile": "own", "credentialsFile": "a"}}), "keep either"),
            (json!({"hetzner": {"tokenFile": "a", "ssh": {"jump": "gate"}}}), "no key for"),
            (json!({"libvirt": {}}), "`libvirt` provider would work in"),
        ] {
            let refusal = verdict(provider).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn a_count_that_the_resource_omits_stays_as_it_was() {
        let key = Key { namespace: "team".into(), name: "shop".into() };
        let before = admit(&key, json!({"controlPlane": {"hosted": {}, "replicas": 3}}), None).unwrap();
        let after = admit(&key, json!({"controlPlane": {"hosted": {}}}), Some(&before)).unwrap();
        assert_eq!((after.spec.hosted_replicas(), &*after.hosted_namespace()), (3, "skeg-team--shop"));
    }
}
