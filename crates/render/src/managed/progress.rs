//! Which changes a cloud can make, and whether it has made them.

use serde_json::{Value, json};
use skeg_spec::{Cloud, Cluster};

/// Each field that is asked for, and where the cloud reports it.
const VERSIONS: [(&str, &str); 5] = [
    ("/version", "/version"),
    ("/kubernetesVersion", "/currentKubernetesVersion"),
    ("/minMasterVersion", "/masterVersion"),
    ("/orchestratorVersion", "/orchestratorVersion"),
    ("/defaultNodePool/orchestratorVersion", "/defaultNodePool/orchestratorVersion"),
];
const COUNTS: [&str; 3] = ["/scalingConfig/desiredSize", "/nodeCount", "/defaultNodePool/nodeCount"];

/// How the cloud's account of an object falls short. An object stays Ready while the cloud is changing it.
pub fn obstacles(object: &Value) -> Vec<String> {
    let (asked, seen) = (&object["spec"]["forProvider"], &object["status"]["atProvider"]);
    let numbers = |version: &str| -> Vec<u32> { version.split(['.', '-']).map_while(|it| it.parse().ok()).collect() };
    let versions = VERSIONS.iter().filter_map(|(field, report)| {
        let wanted = asked.pointer(field)?.as_str()?;
        let found = seen.pointer(report).and_then(Value::as_str).unwrap_or("unknown");
        // GKE moves on by itself, and takes the version as the least one.
        let is_met = match *field {
            "/minMasterVersion" => numbers(found) >= numbers(wanted),
            _ => numbers(found).starts_with(&numbers(wanted)),
        };
        (!is_met).then(|| format!("its version is {}, not {wanted} yet", found.escape_debug()))
    });
    let counts = COUNTS.iter().filter_map(|field| {
        let (wanted, found) = (asked.pointer(field)?.as_f64()?, seen.pointer(field).and_then(Value::as_f64));
        let found = found.unwrap_or_default();
        (found != wanted).then(|| format!("its size is {found}, not {wanted} yet"))
    });
    let busy = seen["status"].as_str().filter(|status| ["CREATING", "UPDATING"].contains(status));
    versions.chain(counts).chain(busy.map(|status| format!("it is {}", status.to_lowercase()))).collect()
}

/// Why `old` cannot become `new`. Crossplane never replaces what it has made, so it would wait for ever.
pub fn refused_change(old: &Cluster, new: &Cluster) -> Option<String> {
    let (was, is) = (&old.spec, &new.spec);
    let provider = is.provider.name();
    if was.provider.name() != provider {
        return Some("`provider` cannot change in an existing cluster".into());
    }
    let cloud = is.provider.cloud()?;
    let settings = [was, is].map(|spec| json!(spec.provider)[provider].take());
    let mut keys = settings.iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    if let Some(key) = keys.find(|key| *key != "crossplane" && settings[0][key] != settings[1][key]) {
        return Some(format!("`provider.{provider}.{key}` cannot change in an existing cluster"));
    }
    if let Some((from, _)) = was.version.zip(is.version).filter(|(from, to)| to.minor > from.minor + 1) {
        return Some(format!("a managed cluster moves one minor at a time; apply 1.{} first", from.minor + 1));
    }
    let [first, next] = [was, is].map(|spec| spec.workers.first().map(|pool| &pool.name));
    if matches!(cloud, Cloud::Aks(_)) && first != next {
        return Some("the first pool of an AKS cluster cannot be renamed, moved or removed".into());
    }
    let remade =
        is.workers.iter().find(|new| was.workers.iter().any(|it| it.name == new.name && it.machine != new.machine));
    remade.map(|pool| format!("the `machine` of the pool `{}` cannot change; make a pool of another name", pool.name))
}
