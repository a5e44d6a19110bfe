//! The cluster file: its types, reading, checking and schema.

mod cluster;
mod components;
mod names;
mod network;
mod pool;
mod provider;
mod span;
mod version;

pub use cluster::*;
pub use components::*;
pub use names::*;
pub use network::*;
pub use pool::*;
pub use provider::*;
pub use span::*;
pub use version::*;
