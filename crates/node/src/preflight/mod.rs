//! What keeps a host from becoming a node: a survey of the host, and rules that judge it.

mod rules;
mod survey;

use anyhow::Result;
use skeg_protocol::calls::{Preflight, Problem};

use crate::manager::Manager;

pub async fn preflight(call: Preflight, manager: Manager) -> Result<Vec<Problem>> {
    Ok(rules::problems(&survey::survey(manager).await?, &call))
}

/// For a host that is to be adopted, whose services and data are not in the way.
pub async fn of_running_node(call: Preflight, manager: Manager) -> Result<Vec<Problem>> {
    Ok(rules::problems(&survey::Survey { claimed: true, ..survey::survey(manager).await? }, &call))
}
