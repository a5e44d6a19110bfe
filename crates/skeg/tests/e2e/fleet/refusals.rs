//! Resources that ask for more than their author may have.

use serde_json::json;

use super::Fleet;

pub fn reach_nothing_beyond_their_namespace(fleet: &Fleet) {
    let config = json!({
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "a", "user": {"exec": {"command": "true"}}}],
    });
    fleet
        .kubectl("create secret generic plug-in")
        .arg(format!("--from-literal=config={config}"))
        .arg("--from-literal=ssh=ProxyCommand true")
        .ok();
    fleet.kubectl("create secret generic elsewhere -n default --from-literal=key=word").ok();
    let ssh = |settings| json!({"provider": {"ssh": settings}, "controlPlane": {"hosts": ["10.77.0.11"]}});
    let key_in = |name| ssh(json!({"identityFileSecretRef": {"name": name, "key": "key"}}));
    let hosted = |settings| json!({"controlPlane": {"hosted": settings}});
    let host = json!({"address": "10.77.0.11", "sudoPasswordFile": "/var/lib/skeg/word"});
    let aks =
        json!({"version": "1.34", "provider": {"aks": {"location": "westeurope"}}, "workers": [{"name": "system"}]});
    let cases = [
        ("local", json!({}), "`local` provider"),
        ("path", ssh(json!({"identityFile": "/var/lib/skeg/key"})), "`identityFileSecretRef` instead"),
        ("host", json!({"controlPlane": {"hosts": [host]}}), "`spec.controlPlane.hosts[0].sudoPasswordFile`"),
        (
            "options",
            ssh(json!({"configFileSecretRef": {"name": "plug-in", "key": "ssh"}})),
            "line 1: the controller takes",
        ),
        ("token", json!({"provider": {"hetzner": {}}}), "as `tokenFileSecretRef`"),
        ("other", key_in("elsewhere"), "namespace `team` has no Secret `elsewhere`"),
        ("slash", key_in("default/elsewhere"), "the resource's own namespace"),
        ("hook", json!({"hooks": {"beforeRoll": [{"command": ["true"]}]}}), "would run in the controller's pod"),
        ("folder", json!({"addons": [{"name": "a", "kustomize": "/"}]}), "`spec.addons[0].kustomize`; give what"),
        ("exec", hosted(json!({"kubeconfigSecretRef": {"name": "plug-in", "key": "config"}})), "it has `exec`"),
        ("namespace", hosted(json!({"namespace": "default"})), "chooses its own namespace"),
        ("lent", aks, "lends no credentials"),
    ];
    fleet.declare(&cases.clone().map(|(name, spec, _)| (name, spec)));
    for (name, _, cause) in &cases {
        let message = fleet.await_state(name, "Refused");
        assert!(message.contains(cause), "{name}: {message}");
    }
    fleet.kubectl("delete clusters.skeg.dev").words(&cases.map(|(name, ..)| name).join(" ")).ok();
}
