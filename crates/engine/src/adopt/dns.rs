//! kubeadm's CoreDNS, as settings of skeg's.

use anyhow::Result;
use serde_json::Value;
use skeg_kube::Api;
use skeg_render::objects::DNS_PORT;
use skeg_spec::{CoreDns, Network};

use super::Findings;

/// The names by which the Service reaches old and new pods alike during the handover.
pub const DNS_PORTS: [&str; 2] = ["dns", "dns-tcp"];
/// Without braces, and without the `disable` lines that newer releases add.
const STANDARD: &str = ".:53 errors health lameduck 5s ready kubernetes DOMAIN in-addr.arpa ip6.arpa pods insecure \
    fallthrough in-addr.arpa ip6.arpa ttl 30 prometheus :9153 forward . /etc/resolv.conf max_concurrent 1000 cache 30 \
    loop reload loadbalance";

pub fn dns_object(kind: &str) -> String {
    match kind {
        "Deployment" => "/apis/apps/v1/namespaces/kube-system/deployments/coredns",
        "Service" => "/api/v1/namespaces/kube-system/services/kube-dns",
        _ => "/api/v1/namespaces/kube-system/configmaps/coredns",
    }
    .into()
}

pub async fn read(api: &Api, network: &Network, nodes: usize, findings: &mut Findings) -> Result<CoreDns> {
    let get = async |kind| api.get::<Value>(&dns_object(kind)).await;
    let (deployment, service, settings) = tokio::try_join!(get("Deployment"), get("Service"), get("ConfigMap"))?;
    let address = network.dns_address().to_string();
    if service.as_ref().is_some_and(|service| service["spec"]["clusterIP"] != address) {
        findings.problem(format!("the Service `kube-dns` is not at {address}, where skeg's DNS is"));
    }
    let Some(deployment) = deployment else {
        match service {
            Some(_) => findings.problem("the Service `kube-dns` is not served by kubeadm's Deployment `coredns`"),
            None => findings.note("the cluster has no DNS of kubeadm's, and gets skeg's CoreDNS"),
        }
        return Ok(CoreDns::default());
    };
    let pod = &deployment["spec"]["template"]["spec"];
    let ports = pod["containers"][0]["ports"].as_array().cloned().unwrap_or_default();
    if !DNS_PORTS.iter().all(|name| ports.iter().any(|port| port["name"] == *name)) {
        findings.problem("CoreDNS's ports are not named `dns` and `dns-tcp`, as kubeadm has them");
    }
    let text = settings.unwrap_or_default()["data"]["Corefile"].as_str().unwrap_or_default().to_owned();
    let corefile = (!is_standard(&text, &network.dns_domain)).then(|| on_skegs_port(&text, findings));
    if corefile.is_some() && pod["volumes"].as_array().is_some_and(|volumes| volumes.len() > 1) {
        findings.problem("CoreDNS has further volumes, which skeg's would lack; move their files into its ConfigMap");
    }
    let replicas = deployment["spec"]["replicas"].as_u64().filter(|replicas| *replicas != nodes.min(2) as u64);
    Ok(CoreDns { replicas: replicas.map(|replicas| replicas as u32), forward: Vec::new(), corefile })
}

fn code(line: &str) -> &str {
    line.split('#').next().unwrap_or_default()
}

fn is_standard(corefile: &str, domain: &str) -> bool {
    let lines = corefile.lines().map(code).filter(|line| !line.trim_start().starts_with("disable "));
    let words = lines.flat_map(str::split_whitespace).filter(|word| !["{", "}"].contains(word));
    words.eq(STANDARD.replace("DOMAIN", domain).split_whitespace())
}

/// Moves every server that listens on port 53.
fn on_skegs_port(corefile: &str, findings: &mut Findings) -> String {
    let moved = |zone: &str| match zone.strip_suffix(":53") {
        _ if zone.starts_with('(') => zone.to_owned(),
        None if zone.trim_start_matches("dns://").contains(':') => zone.to_owned(),
        bare => format!("{}:{DNS_PORT}", bare.unwrap_or(zone)),
    };
    let (mut text, mut depth) = (String::new(), 0);
    for line in corefile.lines() {
        let (heading, rest) = line.split_at(line.find(['{', '#']).unwrap_or(line.len()));
        let zones: Vec<_> = heading.split([' ', '\t', ',']).filter(|zone| !zone.is_empty()).collect();
        if depth > 0 || zones.is_empty() {
            text += line;
        } else if zones[0] == "import" {
            findings.problem("the Corefile imports servers, which skeg cannot move to its port; write them into it");
        } else {
            text += format!("{} {rest}", zones.into_iter().map(moved).collect::<Vec<_>>().join(" ")).trim_end();
        }
        text.push('\n');
        depth += code(line).matches('{').count() as i32 - code(line).matches('}').count() as i32;
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_server_on_port_53_moves_and_nothing_else_changes() {
        let corefile = "# ours {\n(common) {\n  errors\n}\n.:53 {\n  forward . 10.0.0.1:53\n  health { lameduck 5s }\n}\n\
            a.test, dns://b.test:53 { # two\n  import common\n}\nc.test:5353 {\n}\n";
        let expected = (corefile.replace(".:53 {", ".:1053 {"))
            .replace("a.test, dns://b.test:53", "a.test:1053 dns://b.test:1053");
        let mut findings = Findings::default();
        assert_eq!(on_skegs_port(corefile, &mut findings), expected);
        assert!(findings.problems.is_empty());
        on_skegs_port("import /etc/coredns/*.server\n", &mut findings);
        assert_eq!(findings.problems.len(), 1);
    }

    #[test]
    fn one_changed_word_makes_a_corefile_somebodys_own() {
        let standard =
            STANDARD.replace("DOMAIN", "a.test").replace("cache 30", "cache 30 {\n disable denial a.test\n}\n");
        assert!(is_standard(&standard, "a.test"));
        assert!(!is_standard(&standard.replace("/etc/resolv.conf", "10.0.0.1"), "a.test"));
    }
}
