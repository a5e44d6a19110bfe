//! What must hold before a control plane is taken down or out. The executor asks again just before the step.

use serde::Serialize;

use crate::{Blocker, EtcdMember};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Guard {
    /// Every other voter is healthy, and the API servers of these nodes are ready.
    OthersHealthy { api_servers: Vec<String> },
    /// The voters that remain without this member have a healthy majority.
    QuorumWithout {
        #[serde(serialize_with = "crate::world::as_hex")]
        id: u64,
    },
}

impl Guard {
    /// `members` is empty where etcd is not skeg's to look after.
    pub fn check(
        &self,
        node: Option<&str>,
        members: &[EtcdMember],
        api_server_ready: impl Fn(&str) -> bool,
    ) -> Result<(), Blocker> {
        let voters = || members.iter().filter(|member| !member.learner);
        match self {
            Self::OthersHealthy { api_servers } => {
                if let Some(sick) = voters().find(|member| !member.healthy && member.node.as_deref() != node) {
                    return Err(Blocker::MemberUnhealthy { member: sick.label() });
                }
                let unready = api_servers.iter().find(|name| !api_server_ready(name));
                unready.map_or(Ok(()), |node| Err(Blocker::ApiServerNotReady { node: node.clone() }))
            }
            Self::QuorumWithout { id } => {
                let Some(member) = voters().find(|member| member.id == *id) else { return Ok(()) };
                let healthy = voters().filter(|other| other.healthy && other.id != *id).count();
                let voters = voters().count() - 1;
                if healthy > voters / 2 {
                    return Ok(());
                }
                Err(Blocker::WouldCostQuorum { member: member.label(), healthy, voters })
            }
        }
    }
}

impl EtcdMember {
    fn label(&self) -> String {
        self.node.as_ref().map_or_else(|| format!("{:x}", self.id), |node| format!("`{node}`"))
    }
}
