//! The platforms whose machines exist already: none and agent.

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::Platform;
use super::services::{Ingress, node_ports};
use crate::flags::Flags;
use crate::render::Draft;
use crate::values::{self, compact, or};

const BASE_DOMAIN: &str = "example.com";

#[derive(Args)]
pub struct NoPlatform {
    /// Where the node ports are reached [default: the address of a management node]
    #[arg(long, default_value_t, value_name = "ADDRESS")]
    external_api_server_address: String,
    /// Without an address, use a load balancer and routes instead of node ports
    #[arg(long)]
    expose_through_load_balancer: bool,
}

impl Platform for NoPlatform {
    fn node_port_address(&mut self, _: &Flags) -> Option<&mut String> {
        (!self.expose_through_load_balancer).then_some(&mut self.external_api_server_address)
    }

    fn complete(&self, draft: &mut Draft) -> Result<()> {
        draft.spec["dns"]["baseDomain"] = json!(or(&draft.flags.base_domain, BASE_DOMAIN));
        draft.spec["services"] = match self.external_api_server_address.as_str() {
            "" => Ingress::default().services(),
            address => node_ports(address),
        };
        draft.set_platform("None", Value::Null);
        draft.add_pool("", Value::Null);
        Ok(())
    }
}

#[derive(Args)]
pub struct Agent {
    /// The namespace of the Agents; required
    #[arg(long, default_value_t, value_name = "NAMESPACE")]
    agent_namespace: String,
    /// Which Agents may become nodes, such as 'size=large,zone notin (a,b)'
    #[arg(long = "agentLabelSelector", value_parser = values::label_selector, value_name = "SELECTOR")]
    agent_label_selector: Option<Value>,
    /// Where the node ports are reached [default: the address of a management node]
    #[arg(long, default_value_t, value_name = "ADDRESS")]
    api_server_address: String,
    /// Add fd01::/48 for pods and fd02::/112 for Services
    #[arg(long, conflicts_with_all = ["cluster_cidr", "service_cidr"])]
    default_dual: bool,
}

impl Platform for Agent {
    fn node_port_address(&mut self, _: &Flags) -> Option<&mut String> {
        Some(&mut self.api_server_address)
    }

    fn complete(&self, draft: &mut Draft) -> Result<()> {
        draft.need("--agent-namespace", &self.agent_namespace)?;
        draft.spec["dns"]["baseDomain"] = json!(or(&draft.flags.base_domain, BASE_DOMAIN));
        draft.spec["services"] = node_ports(&self.api_server_address);
        if self.default_dual {
            for (network, range) in [("clusterNetwork", "fd01::/48"), ("serviceNetwork", "fd02::/112")] {
                let ranges = &mut draft.spec["networking"][network];
                *ranges = json!([ranges[0], {"cidr": range}]);
            }
        }
        draft.set_platform("Agent", json!({"agentNamespace": self.agent_namespace}));
        draft.add_pool("", compact(json!({"agentLabelSelector": self.agent_label_selector})));
        Ok(())
    }
}
