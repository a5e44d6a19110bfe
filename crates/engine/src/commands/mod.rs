//! The engine's commands.

mod access;
mod lifecycle;
mod recipients;
mod status;

pub(crate) use access::merge_kubeconfig;
pub use lifecycle::RebootChoice;
pub use status::{ComponentStatus, Listing, NodeStatus, Status};
