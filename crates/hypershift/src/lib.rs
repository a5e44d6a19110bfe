//! HyperShift's command line: renders the objects that its operator acts on, applies them and waits.
//!
//! Nothing here talks to a cloud. Infrastructure is described by files.

mod apply;
mod compatibility;
mod create;
mod destroy;
mod files;
mod flags;
mod force;
mod go_style;
mod keys;
mod kubeconfig;
mod management;
mod platform;
mod release;
mod render;
mod rollout;
mod values;

use anyhow::Result;
use clap::Subcommand;
use serde_json::Value;
use skeg_spec::bad_input;

#[derive(Subcommand)]
#[command(mut_subcommands(go_style::adapt))]
pub enum Command {
    /// Make a hosted cluster, or a kubeconfig for one
    #[command(subcommand)]
    Create(Create),
    /// Delete a hosted cluster
    #[command(subcommand)]
    Destroy(Destroy),
}

#[derive(Subcommand)]
pub enum Create {
    /// Render or apply a HostedCluster with its NodePools and Secrets
    #[command(subcommand)]
    Cluster(create::CreateCluster),
    /// Print the admin kubeconfig of one hosted cluster, or of all in the namespace
    Kubeconfig(kubeconfig::CreateKubeconfig),
}

#[derive(Subcommand)]
pub enum Destroy {
    /// Delete a HostedCluster with its NodePools and Secrets; cloud infrastructure stays
    Cluster(destroy::DestroyCluster),
}

/// The person at the terminal.
pub trait User: Sync {
    fn tell(&self, line: &str);

    /// Fails unless they agree.
    fn confirm(&self, question: &str) -> Result<()>;
}

/// What goes to standard output, in both of its forms.
pub struct Printed {
    pub text: String,
    pub json: Value,
}

impl Command {
    pub async fn run(self, user: &dyn User) -> Result<Printed> {
        match self {
            Self::Create(Create::Cluster(command)) => command.run(user).await,
            Self::Create(Create::Kubeconfig(command)) => command.run(user).await,
            Self::Destroy(Destroy::Cluster(command)) => command.run(user).await,
        }
    }
}
