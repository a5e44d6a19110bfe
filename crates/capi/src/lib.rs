//! What `clusterctl` does, as a library: it installs, upgrades and deletes Cluster API providers, renders their
//! templates, describes clusters, and moves them between management clusters.
//!
//! Each operation is a struct of its inputs with a `run` method, which takes the [`Log`] that the operation writes to.
//! All can be interrupted at any point, and are finished by running them again. An error that [`is`](anyhow::Error::is)
//! a [`BadInput`] is a mistake of the caller, and nothing was changed.
//!
//! ```no_run
//! use skeg_capi::{Config, GenerateCluster, Init, Log, Management, Move, ProviderType};
//!
//! # async fn suite() -> anyhow::Result<()> {
//! let mut config = Config::load(Some("test/clusterctl.yaml")).await?;
//! config.set("CLUSTER_TOPOLOGY", "true");
//! let bootstrap = Management::connect(Some("bootstrap.conf".as_ref()), None).await?;
//!
//! let providers = vec![ProviderType::Infrastructure.named("docker:v1.12.0")?];
//! let init = Init { providers, ..Init::default() };
//! init.run(&config, &bootstrap, &Log::to_file("logs/init.log")?).await?;
//!
//! let generate = GenerateCluster { name: "one".into(), workers: Some(2), ..GenerateCluster::default() };
//! let objects = generate.run(&config, Some(&bootstrap), &Log::default()).await?;
//! std::fs::write("one.yaml", skeg_capi::to_yaml(&objects)?)?;
//!
//! let target = Management::connect(Some("one.conf".as_ref()), None).await?;
//! let account = Move::default().between(&bootstrap, &target, &Log::to_file("logs/move.log")?).await?;
//! assert_eq!(account.clusters, 1);
//! # Ok(()) }
//! ```
#![warn(missing_docs)]

mod cert_manager;
mod components;
mod config;
mod delete;
mod describe;
mod generate;
mod init;
mod install;
mod log;
mod management;
mod moving;
mod objects;
mod provider;
mod repository;
mod substitution;
mod text;
mod upgrade;

pub use cert_manager::CertManagerUpgrade;
pub use components::{Components, GenerateProvider};
pub use config::{Config, Repository};
pub use delete::Delete;
pub use describe::{Describe, Part, Replicas, State};
pub use generate::{GenerateCluster, TemplateSource, read_template};
pub use init::Init;
pub use log::{Level, Log};
pub use management::{Installed, Management};
pub use moving::{Account, Entry, Fate, Move};
pub use objects::{is_cluster, is_paused};
pub use provider::{Provider, ProviderType, Version};
pub use skeg_spec::BadInput;
use skeg_spec::{bad_input, refuse};
pub use substitution::Template;
pub use text::{read_text, to_yaml, write_private};
pub use upgrade::{Plan, Plans, Step, Targets, Upgrade};

/// Fails with all of `problems` at once, or the first few of very many.
fn without(what: &str, problems: Vec<String>) -> anyhow::Result<()> {
    const NAMED: usize = 20;
    let more = problems.len().saturating_sub(NAMED);
    let lines = problems.iter().take(NAMED).cloned().chain((more > 0).then(|| format!("and {more} more")));
    anyhow::ensure!(problems.is_empty(), "{what}:\n  {}", lines.collect::<Vec<_>>().join("\n  "));
    Ok(())
}
