//! End-to-end tests: the real binary against real hosts and clusters. Each module is one topic.

mod addons;
mod adopt;
mod agent;
mod backups;
mod bundles;
mod capi;
mod certificates;
mod cli;
pub mod clouds;
mod doctor;
mod fleet;
mod gitops;
mod hosted;
mod hosts;
mod hypershift;
mod import;
mod kubevirt;
pub mod lab;
mod lab_hosts;
mod local;
mod managed;
mod network_policy;
mod node_calls;
mod reaching;
mod rolls;
mod upstream;
