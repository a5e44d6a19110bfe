//! A fleet in a Git repository that Flux reconciles.
//!
//! Flux on the management cluster follows `management/`. For each cluster it applies the objects that make it, and
//! then installs on it a Flux of its own, which follows the cluster's profiles.

mod fleet;
mod flux;
mod git;
mod layout;
mod readiness;
mod resource;
mod secrets;
mod sops;

pub use fleet::{Bootstrap, Committed, Fleet, Put};
pub use layout::Profile;
pub use readiness::Management;
use skeg_spec::{bad_input, refuse};
