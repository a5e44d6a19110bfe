//! The controller of a management cluster's Cluster resources, its installation, and moves between states.

mod admission;
mod contents;
mod files;
mod install;
mod metrics;
mod moving;
mod reconcile;
mod references;
mod report;
mod resource;
mod serve;

pub use install::{Installation, install};
pub use moving::declare::{Declaration, declare};
pub use moving::{Management, Move, forget_move};
pub use references::crd;
pub use resource::{Key, Summary, history, list, status};
pub use serve::{Settings, own_cluster, serve};
use skeg_spec::refuse;
