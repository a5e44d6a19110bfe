pub mod clouds;
pub mod contract;
mod images;
mod kubevirt;
mod libvirt;
