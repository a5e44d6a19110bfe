//! The command line.

use std::path::PathBuf;

use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use skeg_spec::{Component, Span, VersionRequest};

use crate::backups;

/// Takes a Kubernetes cluster through its whole life from one file.
#[derive(Parser)]
#[command(name = "skeg", version, max_term_width = 110)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

impl Arguments {
    /// Those of this process. It exits with 2 if they are wrong.
    pub fn given() -> Self {
        let words = crate::capi::respell(std::env::args_os());
        let matches = without_empty_variables(Self::command()).get_matches_from(words);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }
}

/// Pipelines set a variable to nothing where it has no value.
fn without_empty_variables(command: clap::Command) -> clap::Command {
    let is_empty = |flag: &Arg| flag.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty());
    command
        .mut_args(|flag| if is_empty(&flag) { flag.env(None) } else { flag })
        .mut_subcommands(without_empty_variables)
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The form of the data on standard output
    #[arg(short, long, global = true, value_enum, default_value_t = Output::Text)]
    pub output: Output,
    /// Also say when each step ends, and how long it took
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// Drain and destroy without asking
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Chart where the time went
    #[arg(long, global = true)]
    pub timings: bool,
    /// How long any one wait may take
    #[arg(long, global = true, default_value = "3m", value_name = "TIME")]
    pub timeout: Span,
    /// Keep state in a bucket instead of SKEG_HOME
    #[arg(long, global = true, env = "SKEG_STATE", value_name = "s3://BUCKET/PREFIX")]
    pub state: Option<String>,
    /// The age key file that opens the state in a bucket
    #[arg(long, global = true, env = "SKEG_STATE_IDENTITY", value_name = "KEY_FILE")]
    pub state_identity: Option<PathBuf>,
    /// Further age recipients of the state in a bucket
    #[arg(long, global = true, env = "SKEG_STATE_RECIPIENTS", value_delimiter = ',', value_name = "AGE_KEY")]
    pub state_recipient: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
    Yaml,
    /// For `plan` only
    Markdown,
}

#[derive(Args)]
pub struct File {
    /// The cluster file, a folder of them, a kind file, or - for standard input
    #[arg(short, long)]
    pub file: PathBuf,
}

#[derive(Args)]
pub struct Fleet {
    /// Ask the management cluster of this kubeconfig instead of the state
    #[arg(long = "fleet", value_name = "KUBECONFIG")]
    pub kubeconfig: Option<PathBuf>,
    /// The context in that kubeconfig [default: its current one]
    #[arg(long, requires = "kubeconfig")]
    pub context: Option<String>,
}

/// The safeguards that can be waived.
#[derive(Args, Clone, Copy, Default)]
pub struct Waivers {
    /// Remove nodes even if they hold the data of local volumes
    #[arg(long)]
    pub delete_local_volumes: bool,
    /// Delete pods whose disruption budget forbids their eviction
    #[arg(long)]
    pub ignore_budgets: bool,
    /// Upgrade even though an API that the new version removes is in use
    #[arg(long)]
    pub ignore_removed_apis: bool,
    /// Move to the builds that the source has now, instead of the recorded ones
    #[arg(long)]
    pub repin: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Make a cluster on this machine, or change the one of that name
    Up {
        /// The cluster's name, or a kind file [default: skeg, or the file's]
        name: Option<String>,
        /// A kind file or a cluster file to take the cluster from
        #[arg(short, long, visible_alias = "config")]
        file: Option<PathBuf>,
        /// How many control planes [default: 1, or as it is]
        #[arg(long, value_name = "N")]
        control_planes: Option<u32>,
        /// How many workers [default: 0, or as it is]
        #[arg(long, value_name = "N")]
        workers: Option<u32>,
        /// Of Kubernetes, such as 1.34 or 1.34.3 [default: the newest tested, or as it is]
        #[arg(long)]
        version: Option<VersionRequest>,
        #[command(flatten)]
        waivers: Waivers,
    },
    /// Print a cluster file to start from
    Init {
        /// The cluster's name
        #[arg(default_value = "skeg")]
        name: String,
        /// What the nodes are
        #[arg(long, default_value = "local", value_parser = ["local", "ssh", "libvirt", "hetzner", "aws", "kubevirt"])]
        provider: String,
    },
    /// Print a cluster file for the configuration of kind, k0sctl, KubeKey, kubeadm or kcli
    Import(crate::import::Import),
    /// Read a running kubeadm cluster over SSH and write its cluster file, so that apply takes it over
    Adopt(Box<crate::adopt::Adopt>),
    /// Check a cluster file, offline
    Validate(File),
    /// Print the JSON Schema of the cluster file
    Schema {
        /// Print it as a CustomResourceDefinition
        #[arg(long)]
        crd: bool,
    },
    /// Fill the cache, so that apply downloads nothing
    Fetch(File),
    /// Make, check and push bundles, for sites with no way out
    #[command(subcommand)]
    Bundle(crate::bundles::Command),
    /// Show what apply would change, where, and how it disturbs
    Plan {
        #[command(flatten)]
        file: File,
        /// Exit with 3 if there are changes
        #[arg(long)]
        exit_code: bool,
        #[command(flatten)]
        waivers: Waivers,
    },
    /// Create, scale, repair, reconfigure or upgrade, until the cluster is as its file says
    Apply {
        #[command(flatten)]
        file: File,
        #[command(flatten)]
        waivers: Waivers,
    },
    /// Print the objects that a hosted control plane or a managed cluster has in its management cluster
    Render {
        #[command(flatten)]
        file: File,
        /// Print its Secrets too, which hold the cluster's keys
        #[arg(long)]
        secrets: bool,
    },
    /// List the clusters in the state
    List {
        #[command(flatten)]
        fleet: Fleet,
    },
    /// Show a cluster's nodes and components
    Status {
        /// The cluster's name
        name: String,
        #[command(flatten)]
        fleet: Fleet,
    },
    /// Say what is wrong with a cluster and what to do about it, also while its API is down
    Doctor(crate::doctor::Doctor),
    /// Shrink etcd's files, one member at a time, and bring a full etcd back
    Defrag {
        /// The cluster's name
        name: String,
    },
    /// Show who did what to a cluster
    History {
        /// The cluster's name
        name: String,
        #[command(flatten)]
        fleet: Fleet,
    },
    /// List the age keys that can read a cluster's state in a bucket
    Recipients {
        /// The cluster's name
        name: String,
        /// Encrypt the state anew without this key first
        #[arg(long, value_name = "AGE_KEY")]
        drop: Option<String>,
    },
    /// Print admin credentials, or short-lived ones for a user
    Kubeconfig(crate::certificates::Kubeconfig),
    /// List every certificate, renew them, or rotate the cluster's keys
    Certs(crate::certificates::Certs),
    /// Run the cluster's own version of kubectl against it
    Kubectl {
        // As one argument, so that skeg takes none of kubectl's flags for its own.
        /// The cluster's name; all that follows is kubectl's
        #[arg(required = true, num_args = 1.., trailing_var_arg = true, value_names = ["NAME", "ARGUMENT"])]
        words: Vec<String>,
    },
    /// Print a component's log
    Logs {
        /// The cluster's name
        name: String,
        /// Which node [default: the first control plane]
        node: Option<String>,
        /// Whose log: etcd, kube-apiserver, kube-controller-manager, kube-scheduler, containerd, kubelet, kube-proxy or skeg-agent
        #[arg(short, long, default_value = "kubelet")]
        component: Component,
        /// How many of the last lines
        #[arg(short = 'n', long, default_value_t = 100)]
        lines: u32,
        /// Go on printing new lines
        #[arg(short, long)]
        follow: bool,
    },
    /// Open a shell on a node, or run a command there
    Ssh {
        /// The cluster's name
        name: String,
        /// Which node [default: the first control plane]
        node: Option<String>,
        /// What to run instead of a shell
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Work with container images
    #[command(subcommand)]
    Image(Image),
    /// Stop a cluster and keep its data
    Stop {
        /// The cluster's name
        name: String,
    },
    /// Start a stopped cluster
    Start {
        /// The cluster's name
        name: String,
    },
    /// Reboot nodes one after another, draining each
    Reboot {
        /// The cluster's name
        name: String,
        /// Which nodes [default: all]
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
        /// Only the nodes whose operating system asks for it
        #[arg(long, conflicts_with = "nodes")]
        if_needed: bool,
        #[command(flatten)]
        waivers: Waivers,
    },
    /// Go back to the previous patch, or from a trial of the next minor
    Rollback {
        /// The cluster's name
        name: String,
        #[command(flatten)]
        waivers: Waivers,
    },
    /// Write an encrypted archive of a cluster's objects and keys; the contents of volumes are not in it
    Backup(backups::Backup),
    /// List backups, or verify one
    #[command(subcommand)]
    Backups(backups::Inspect),
    /// Bring a cluster back from a backup, or from the one etcd member that is left
    Restore(backups::Restore),
    /// Delete a cluster with all its data
    Delete {
        /// The cluster's name
        #[arg(required_unless_present = "file")]
        name: Option<String>,
        /// Find the cluster through the hosts of its file instead
        #[arg(short, long, conflicts_with = "name")]
        file: Option<PathBuf>,
        /// Give up hosts that cannot be reached
        #[arg(long)]
        force: bool,
    },
    /// Keep many clusters, through Git and a management cluster
    #[command(subcommand)]
    Fleet(Box<crate::fleet::Command>),
    /// Make and destroy OpenShift clusters through a HyperShift operator
    #[command(subcommand)]
    Hypershift(Box<skeg_hypershift::Command>),
    /// Work with Cluster API, as clusterctl does
    Capi(Box<crate::capi::Capi>),
    /// Hand a cluster over between this state and a management cluster, or between two
    Move(crate::controller::Move),
    /// Keep the Cluster resources of a management cluster; `skeg fleet init` installs this
    Controller(crate::controller::Controller),
    /// Print shell completions
    Completions {
        /// The shell that will read them
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Manual {
        /// Where to put them, such as /usr/local/share/man/man1
        #[arg(long, value_name = "FOLDER")]
        to: PathBuf,
    },
}

#[derive(Subcommand)]
pub enum Image {
    /// Put the images of an archive on every node
    Load {
        /// The cluster's name
        name: String,
        /// What `docker save` writes, or an OCI archive
        archive: PathBuf,
    },
}

impl Command {
    pub fn waivers(&self) -> Waivers {
        match self {
            Self::Up { waivers, .. }
            | Self::Plan { waivers, .. }
            | Self::Apply { waivers, .. }
            | Self::Restore(backups::Restore { waivers, .. })
            | Self::Rollback { waivers, .. }
            | Self::Reboot { waivers, .. } => *waivers,
            _ => Waivers::default(),
        }
    }
}
