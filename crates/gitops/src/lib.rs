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

/// A mistake in a file or on the command line, rather than a failure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// Returns early with a [`BadInput`].
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::BadInput(format!($($message)*)).into()) };
}
pub(crate) use refuse;

/// For an error that can only be the input's.
fn bad_input(error: anyhow::Error) -> anyhow::Error {
    BadInput(format!("{error:#}")).into()
}
