//! The store against real files and moto, and the kubeconfig against the real kubectl.

mod aws;
mod bucket;
mod contract;
mod folder;
mod kubeconfig;
mod kubeconfig_files;
mod moto;
mod sandbox;
