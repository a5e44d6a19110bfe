//! Where a Service is reached from outside its cluster.

use serde_json::Value;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn balancer_addresses(service: &Value) -> Vec<String> {
    let entrances = items(&service["status"]["loadBalancer"]["ingress"]);
    entrances.filter_map(|entrance| entrance["hostname"].as_str().or(entrance["ip"].as_str())).map(Into::into).collect()
}

/// The best first: an external name, else an external address, else an internal one. Of each kind, Ready nodes' lead.
pub fn node_addresses(nodes: &[Value]) -> Vec<String> {
    let is_ready =
        |node: &Value| items(&node["status"]["conditions"]).any(|it| it["type"] == "Ready" && it["status"] == "True");
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by_key(|node| !is_ready(node));
    let all = || nodes.iter().flat_map(|node| items(&node["status"]["addresses"]));
    let of_kind = |kind: &'static str| all().filter(move |address| address["type"] == kind);
    let ranked = ["ExternalDNS", "ExternalIP", "InternalIP"].into_iter().flat_map(of_kind);
    ranked.filter_map(|address| address["address"].as_str()).filter(|it| !it.is_empty()).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_external_name_leads_then_an_external_address_then_an_internal_one() {
        let node = |ready, addresses: &[(&str, &str)]| {
            let addresses: Vec<_> = addresses.iter().map(|(kind, it)| json!({"type": kind, "address": it})).collect();
            json!({"status": {"conditions": [{"type": "Ready", "status": ready}], "addresses": addresses}})
        };
        let nodes = [
            node("Unknown", &[("InternalIP", "10.0.0.1"), ("Hostname", "one")]),
            node("True", &[("InternalIP", "10.0.0.2"), ("ExternalIP", "192.0.2.2"), ("ExternalDNS", "two.example")]),
        ];
        assert_eq!(node_addresses(&nodes), ["two.example", "192.0.2.2", "10.0.0.2", "10.0.0.1"]);
    }
}
