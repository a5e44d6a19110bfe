//! A cluster that Cluster API runs: its template decides nearly everything.

use serde_json::json;

use super::settings::check_name;
use crate::field::Field;
use crate::report::Report;
use crate::{ClusterApi, Spec, WorkerPool};

/// The variables that other fields give.
const GIVEN: [(&str, &str); 5] = [
    ("CLUSTER_NAME", "metadata.name"),
    ("NAMESPACE", "namespace"),
    ("KUBERNETES_VERSION", "version"),
    ("CONTROL_PLANE_MACHINE_COUNT", "controlPlane.replicas"),
    ("WORKER_MACHINE_COUNT", "workers[0].replicas"),
];

pub fn check(spec: &Spec, settings: &ClusterApi, report: &mut Report) {
    let field = Field::spec("provider.clusterAPI");
    if settings.kubeconfig.is_none() && settings.context.is_none() {
        report.key(&field, "no management cluster is named", "add `kubeconfig`, `context` or both");
    }
    if settings.template.is_some() && (settings.infrastructure.is_some() || settings.flavor.is_some()) {
        report.key(&field.key("template"), "there are two templates", "remove it, or `infrastructure` and `flavor`");
    }
    check_name(settings.namespace(), 63, &field.key("namespace"), report);
    let names = settings.variables.keys().map(|name| ("variables", name));
    for (list, name) in names.chain(settings.secret_variables.keys().map(|name| ("secretVariables", name))) {
        if let Some((_, other)) = GIVEN.iter().find(|(given, _)| given.eq_ignore_ascii_case(name)) {
            report.key(&field.key(list).key(name), "this variable has a field of its own", format!("set `{other}`"));
        }
    }
    if spec.control_plane.replicas == Some(0) {
        report.value(&Field::spec("controlPlane.replicas"), "a cluster needs a control plane", "write 1 or more");
    }
    refuse_unused(spec, report);
}

/// Looks at the stored form, so that a field added later is refused too.
fn refuse_unused(spec: &Spec, report: &mut Report) {
    let mut used = Spec { version: spec.version, ..Spec::default() };
    used.provider.cluster_api.clone_from(&spec.provider.cluster_api);
    used.control_plane.replicas = spec.control_plane.replicas;
    let pool =
        |pool: &WorkerPool| WorkerPool { name: pool.name.clone(), replicas: pool.replicas, ..WorkerPool::default() };
    used.workers.extend(spec.workers.first().map(pool));
    let used = json!(used);
    for (key, _) in json!(spec).as_object().into_iter().flatten().filter(|(key, value)| used[key] != **value) {
        let hint = "beside `provider.clusterAPI` there are only `version`, `controlPlane.replicas`, and one pool of \
                    `workers` with `name` and `replicas`; all else is up to the template";
        report.key(&Field::spec(key), "this holds settings that Cluster API does not take", hint);
    }
}
