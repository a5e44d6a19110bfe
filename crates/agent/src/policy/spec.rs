//! What a NetworkPolicy says.

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use serde::Deserialize;

use super::ranges::Addresses;
use crate::api::{Metadata, Mirrored};

pub type Labels = BTreeMap<String, String>;

#[derive(Deserialize)]
pub struct PolicyObject {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    pod_selector: Selector,
    policy_types: Vec<String>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Ingress,
    Egress,
}

#[derive(Debug, PartialEq)]
pub struct Policy {
    pub namespace: String,
    pub pods: Selector,
    ingress: Option<Vec<Rule>>,
    egress: Option<Vec<Rule>>,
}

impl Policy {
    /// `None` if the policy does not isolate its pods in this direction.
    pub fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        match direction {
            Direction::Ingress => self.ingress.as_deref(),
            Direction::Egress => self.egress.as_deref(),
        }
    }
}

impl Mirrored for PolicyObject {
    type Summary = Arc<Policy>;

    fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    fn summary(self) -> Option<Arc<Policy>> {
        let Spec { pod_selector, policy_types, ingress, egress } = self.spec;
        let isolates =
            |kind, default| if policy_types.is_empty() { default } else { policy_types.iter().any(|it| it == kind) };
        Some(Arc::new(Policy {
            namespace: self.metadata.namespace,
            pods: pod_selector,
            ingress: isolates("Ingress", true).then_some(ingress),
            egress: isolates("Egress", !egress.is_empty()).then_some(egress),
        }))
    }
}

/// An empty list stands for all peers, or all ports.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rule {
    #[serde(rename = "from", alias = "to")]
    pub peers: Box<[Peer]>,
    pub ports: Box<[Port]>,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Peer {
    pub pod_selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    pub ip_block: Option<Block>,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Block {
    cidr: String,
    #[serde(default)]
    except: Vec<String>,
}

impl Block {
    /// None at all if a part is unreadable, since that may be the exception.
    pub fn addresses(&self) -> Addresses {
        let holes: Option<Vec<_>> = self.except.iter().map(|hole| parse_cidr(hole)).collect();
        let block = parse_cidr(&self.cidr).zip(holes);
        block.map(|(net, holes)| Addresses::within(&[net]).without(&holes)).unwrap_or_default()
    }
}

/// As Kubernetes reads it: leading zeros mean nothing, and an IPv4-mapped range is an IPv4 range.
fn parse_cidr(text: &str) -> Option<IpNet> {
    let mut plain = String::new();
    for mut part in text.split_inclusive(['.', ':', '/']) {
        while let [b'0', next, ..] = part.as_bytes()
            && next.is_ascii_hexdigit()
        {
            part = &part[1..];
        }
        plain.push_str(part);
    }
    match plain.parse::<IpNet>().ok()?.trunc() {
        IpNet::V6(net) if net.addr().to_ipv4_mapped().is_some() => {
            IpNet::new(net.addr().to_canonical(), net.prefix_len() - 96).ok()
        }
        net => Some(net),
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    #[serde(default)]
    pub protocol: Protocol,
    pub port: Option<PortId>,
    pub end_port: Option<u16>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum PortId {
    Number(u16),
    Name(String),
}

/// With its number in the IP header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp = 6,
    Udp = 17,
    Sctp = 132,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Labels,
    match_expressions: Box<[Expression]>,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
struct Expression {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, Hash, Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        let holds = |Expression { key, operator, values }: &Expression| match (operator, labels.get(key)) {
            (Operator::In, value) => value.is_some_and(|value| values.contains(value)),
            (Operator::NotIn, value) => value.is_none_or(|value| !values.contains(value)),
            (Operator::Exists, value) => value.is_some(),
            (Operator::DoesNotExist, value) => value.is_none(),
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}
