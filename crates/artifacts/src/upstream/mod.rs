//! The `upstream` source: each project's official release files and images.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use skeg_protocol::Program;
use skeg_spec::{Arch, Proxy, Version, VersionRequest};

use crate::job::{Job, Wants, kubernetes_programs};
use crate::{Origin, Unreachable};

fn unreachable<T>() -> Result<T> {
    Err(Unreachable { site: "upstream, which this build cannot download from".into() }.into())
}

pub fn wants(kubernetes: Version) -> Wants {
    kubernetes_programs(kubernetes)
}

pub async fn newest(_: &Origin, _: VersionRequest) -> Result<Version> {
    unreachable()
}

pub async fn fetch(_: &Origin, _: &Arc<Job>) -> Result<()> {
    unreachable()
}

/// Downloads one upstream program into the folder `destination`, which appears whole or not at all.
pub async fn download_program(_: &Program, _: Arch, _: Option<String>, _: &Proxy, _: &Path) -> Result<()> {
    unreachable()
}
