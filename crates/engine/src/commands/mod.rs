//! The engine's commands.

mod access;
mod credentials;
mod defrag;
mod lifecycle;
mod recipients;
mod status;

pub(crate) use access::{context_name, merge_kubeconfig};
pub use credentials::Credentials;
pub use defrag::Defragmented;
pub use lifecycle::RebootChoice;
pub use status::{ComponentStatus, Listing, NodeStatus, Status};
