//! `skeg fleet`: many clusters, and the management cluster that keeps them.

use anyhow::Result;
use clap::Subcommand;
use skeg_engine::Engine;
use skeg_gitops::Put;

use crate::arguments::Global;
use crate::terminal::Terminal;
use crate::{gitops, show};

#[derive(Subcommand)]
pub enum Command {
    /// Install the controller on a management cluster, or bring it up to date
    Init(crate::controller::Init),
    /// Commit new clusters to a Git repository that Flux follows
    Add(gitops::Declare),
    /// Commit changed cluster files
    Update(gitops::Declare),
    /// Take a cluster out of the repository, so that Flux deletes it
    Remove(gitops::Remove),
    /// Commit Secrets for a cluster, encrypted with SOPS
    Secret(gitops::Secret),
    /// Print an encrypted file of the repository
    Reveal(gitops::Reveal),
    /// Have list, status and kubeconfig cover a cluster that something else runs
    Register {
        /// The cluster's name
        name: String,
        /// Credentials for the cluster
        #[arg(long, value_name = "FILE")]
        kubeconfig: std::path::PathBuf,
        /// [default: the file's current one]
        #[arg(long)]
        context: Option<String>,
    },
    /// Forget a registered cluster, and leave it running
    Unregister {
        /// The cluster's name
        name: String,
    },
}

impl Command {
    pub async fn run(self, engine: &Engine, terminal: &Terminal, global: &Global) -> Result<()> {
        let output = global.output;
        match self {
            Self::Init(init) => init.run(engine, global).await,
            Self::Add(declare) => declare.run(Put::Add, engine, terminal, output).await,
            Self::Update(declare) => declare.run(Put::Update, engine, terminal, output).await,
            Self::Remove(remove) => remove.run(engine, terminal, output).await,
            Self::Secret(secret) => secret.run(output),
            Self::Reveal(reveal) => reveal.run(output),
            Self::Register { name, kubeconfig, context } => {
                let listing = engine.register(&name, &kubeconfig, context.as_deref()).await?;
                show::data(output, &listing, |listing| show::list(std::slice::from_ref(listing)))
            }
            Self::Unregister { name } => engine.unregister(&name).await,
        }
    }
}
