pub mod clouds;
pub mod contract;
