//! The engine's commands.

mod access;
mod defrag;
mod lifecycle;
mod recipients;
mod status;

pub(crate) use access::merge_kubeconfig;
pub use defrag::Defragmented;
pub use lifecycle::RebootChoice;
pub use status::{ComponentStatus, Listing, NodeStatus, Status};
