//! What skeg remembers between runs: each cluster's document, lock and history, and the user's kubeconfig.

mod bucket;
mod disk;
pub mod encryption;
mod folder;
mod folders;
mod format;
mod history;
mod holder;
pub mod kubeconfig;
mod lease;
pub mod s3;
mod shelf;
mod store;

pub use folders::Folders;
pub use history::{Entry, Outcome};
pub use holder::{Holder, Locked};
pub use lease::Lease;
pub use shelf::{SYSTEM_NAMESPACE, Shelf, has_leader, lead, lock_namespace};
pub use store::{Location, Lock, Store, is_name};

/// An environment variable, unless it is empty.
fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
