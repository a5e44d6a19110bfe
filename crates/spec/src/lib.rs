//! The cluster file: its types, reading, checking and schema.

mod addons;
mod backups;
mod bad_input;
mod check;
mod cluster;
mod cluster_api;
mod components;
mod field;
mod hosted;
mod invalid;
mod machine;
mod makers;
mod managed;
mod names;
mod network;
mod pool;
mod provider;
mod read;
mod registries;
mod report;
mod schema;
mod security;
mod span;
mod starter;
mod syntax;
mod version;

pub use addons::*;
pub use backups::Backups;
pub use bad_input::{BadInput, bad_input};
pub use cluster::*;
pub use cluster_api::*;
pub use components::*;
pub use hosted::*;
pub use invalid::{Invalid, Problem};
pub use machine::*;
pub use makers::*;
pub use managed::*;
pub use names::*;
pub use network::*;
pub use pool::*;
pub use provider::*;
pub use read::{foreign, load, parse, read_text, read_text_within};
pub use registries::*;
pub use schema::{crd, schema};
pub use security::*;
pub use span::*;
pub use starter::starter;
pub use syntax::{is_dns_label, is_dns_subdomain};
pub use version::*;

/// Keeps what is empty out of the stored form.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
