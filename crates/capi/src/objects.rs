//! What Cluster API's objects have in common, in both of its contracts.

use serde_json::Value;
use skeg_kube::{Id, Kinds};

pub(crate) const GROUP: &str = "cluster.x-k8s.io";
/// On everything that clusterctl installs.
pub(crate) const INSTALLED: &str = "clusterctl.cluster.x-k8s.io";
pub(crate) const PROVIDER: &str = "cluster.x-k8s.io/provider";
/// Marks the inventory and cert-manager.
pub(crate) const CORE: &str = "clusterctl.cluster.x-k8s.io/core";
pub(crate) const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
pub(crate) const PAUSED: &str = "cluster.x-k8s.io/paused";

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn items_mut<'a>(object: &'a mut Value, pointer: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

pub(crate) fn id(api_version: &str, kind: &str, namespace: Option<&str>, name: &str) -> Id {
    Id { api_version: api_version.into(), kind: kind.into(), namespace: namespace.map(Into::into), name: name.into() }
}

/// Whether `id` is of one of Cluster API's own kinds.
pub(crate) fn is(id: &Id, kind: &str) -> bool {
    id.kind == kind && matches!(id.group(), GROUP | "addons.cluster.x-k8s.io")
}

/// Whether `id` names a Cluster of Cluster API.
pub fn is_cluster(id: &Id) -> bool {
    is(id, "Cluster")
}

/// Whether controllers leave a Cluster or a ClusterClass alone.
pub fn is_paused(object: &Value) -> bool {
    object["spec"]["paused"] == true || object["metadata"]["annotations"][PAUSED].is_string()
}

/// The namespace and name of a Cluster's class.
pub(crate) fn class_of(cluster: &Value) -> Option<(&str, &str)> {
    let topology = &cluster["spec"]["topology"];
    let name = topology["classRef"]["name"].as_str().or(topology["class"].as_str())?;
    let namespaces =
        [&topology["classRef"]["namespace"], &topology["classNamespace"], &cluster["metadata"]["namespace"]];
    Some((namespaces.into_iter().map(text).find(|namespace| !namespace.is_empty())?, name))
}

/// The API group of a reference, which names either that or a version of it.
pub(crate) fn group_of(reference: &Value) -> Option<&str> {
    let of_version = || Some(reference["apiVersion"].as_str()?.split_once('/').map_or("", |(group, _)| group));
    reference["apiGroup"].as_str().or_else(of_version)
}

/// Puts objects into a namespace, with every reference that they make to their own.
pub(crate) fn put_in_namespace(objects: &mut [Value], namespace: &str) {
    let mut kinds = Kinds::default();
    kinds.expect(&*objects);
    for object in objects {
        let was = Id::of(object);
        if kinds.place(was.clone(), namespace).namespace.is_some() {
            object["metadata"]["namespace"] = namespace.into();
        }
        let redirect = |field: Option<&mut Value>| field.into_iter().for_each(|field| *field = namespace.into());
        match was.kind.as_str() {
            "Namespace" => object["metadata"]["name"] = namespace.into(),
            "RoleBinding" | "ClusterRoleBinding" => items_mut(object, "/subjects")
                .for_each(|subject| redirect(subject.get_mut("namespace").filter(|old| !text(old).is_empty()))),
            "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" => items_mut(object, "/webhooks")
                .for_each(|webhook| redirect(webhook.pointer_mut("/clientConfig/service/namespace"))),
            "CustomResourceDefinition" => {
                redirect(object.pointer_mut("/spec/conversion/webhook/clientConfig/service/namespace"));
            }
            "Certificate" => {
                let (old, new) = (format!(".{}.", was.namespace.unwrap_or_default()), format!(".{namespace}."));
                items_mut(object, "/spec/dnsNames").for_each(|name| *name = text(name).replacen(&old, &new, 1).into());
            }
            _ => {}
        }
        if let Some(source) = object.pointer_mut("/metadata/annotations/cert-manager.io~1inject-ca-from")
            && let Some((_, certificate)) = text(source).split_once('/')
        {
            *source = format!("{namespace}/{certificate}").into();
        }
    }
}

pub(crate) fn check_namespace(namespace: &str) -> anyhow::Result<()> {
    if !skeg_spec::is_dns_label(namespace) {
        crate::refuse!("`{namespace}` cannot be a namespace; use up to 63 lower-case letters, digits and `-`");
    }
    Ok(())
}

pub(crate) fn check_name(name: &str) -> anyhow::Result<()> {
    if !skeg_spec::is_dns_subdomain(name) {
        crate::refuse!("`{name}` cannot be an object's name; use lower-case letters, digits, `-` and `.`");
    }
    Ok(())
}
