//! Kernel modules.

use crate::disk;

/// What pods' file systems and networks need. The kernel loads the rest on demand.
pub const NEEDED: [&str; 3] = ["overlay", "nf_tables", "nf_conntrack"];

/// Those of [`NEEDED`] that the running kernel has as files, rather than built in or not at all.
pub fn loadable() -> Vec<&'static str> {
    let index = disk::peek(format!("/lib/modules/{}/modules.dep", super::facts::kernel_release()));
    NEEDED.into_iter().filter(|module| index.contains(&format!("/{module}.ko"))).collect()
}
