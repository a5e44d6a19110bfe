//! The command line of `skeg capi`, which is clusterctl's.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand};
use skeg_capi::{Move, Version};

#[derive(Args)]
pub struct Capi {
    #[command(subcommand)]
    pub command: Command,
    /// clusterctl's configuration file, or its URL [default: where clusterctl looks]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<String>,
    /// The management cluster [default: as kubectl finds it]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// [default: the current one]
    #[arg(long, global = true, value_name = "NAME")]
    pub kubeconfig_context: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Install providers, and cert-manager if the cluster has none
    Init(Init),
    /// Upgrade providers
    #[command(subcommand)]
    Upgrade(Upgrade),
    /// Take providers out of the management cluster
    Delete {
        #[command(flatten)]
        providers: Providers,
        /// Every provider
        #[arg(long)]
        all: bool,
        /// Also their namespaces, with all that is in them
        #[arg(long)]
        include_namespace: bool,
        /// Also their CustomResourceDefinitions
        #[arg(long)]
        include_crd: bool,
    },
    /// Render a template
    #[command(subcommand)]
    Generate(Generate),
    /// Print a workload cluster's credentials
    #[command(subcommand)]
    Get(Get),
    /// Show a workload cluster
    #[command(subcommand)]
    Describe(Describe),
    /// Show the configuration
    #[command(subcommand)]
    Config(Config),
    /// Move clusters to another management cluster, or to or from a folder
    Move(Moving),
}

/// Each is written `NAME[:VERSION]`.
#[derive(Args)]
pub struct Providers {
    /// The core provider
    #[arg(long, global = true, value_name = PROVIDER)]
    pub core: Option<String>,
    /// Bootstrap providers
    #[arg(short, long, global = true, value_delimiter = ',', value_name = PROVIDER)]
    pub bootstrap: Vec<String>,
    /// Control plane providers
    #[arg(short, long, global = true, value_delimiter = ',', value_name = PROVIDER)]
    pub control_plane: Vec<String>,
    /// Infrastructure providers
    #[arg(short, long, global = true, value_delimiter = ',', value_name = PROVIDER)]
    pub infrastructure: Vec<String>,
    /// IPAM providers
    #[arg(long, global = true, value_delimiter = ',', value_name = PROVIDER)]
    pub ipam: Vec<String>,
    /// Runtime extension providers
    #[arg(long, global = true, value_delimiter = ',', value_name = PROVIDER)]
    pub runtime_extension: Vec<String>,
    /// Add-on providers
    #[arg(long, global = true, value_delimiter = ',', value_name = PROVIDER)]
    pub addon: Vec<String>,
}

const PROVIDER: &str = "NAME[:VERSION]";

#[derive(Args)]
pub struct Waiting {
    /// Wait until the providers' controllers are available
    #[arg(long)]
    pub wait_providers: bool,
    /// For how long
    #[arg(long, default_value_t = 300, value_name = "SECONDS")]
    pub wait_provider_timeout: u64,
}

#[derive(Args)]
pub struct Init {
    #[command(subcommand)]
    pub instead: Option<Instead>,
    #[command(flatten)]
    pub providers: Providers,
    /// [default: each provider's own]
    #[arg(short = 'n', long, value_name = "NAMESPACE")]
    pub target_namespace: Option<String>,
    #[command(flatten)]
    pub waiting: Waiting,
    /// Refuse a provider that is there already, or whose contract does not fit
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    pub validate: bool,
}

#[derive(Subcommand)]
pub enum Instead {
    /// Only list the images that it needs
    ListImages,
}

#[derive(Subcommand)]
pub enum Upgrade {
    /// List the newest releases for each contract
    Plan,
    /// Upgrade to the plan of a contract, or named providers to named versions
    Apply {
        /// Such as v1beta2
        #[arg(long)]
        contract: Option<String>,
        #[command(flatten)]
        providers: Box<Providers>,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(Subcommand)]
pub enum Generate {
    /// Print the objects of a workload cluster
    Cluster(GenerateCluster),
    /// Print the components of one provider
    Provider {
        #[command(flatten)]
        providers: Providers,
        /// [default: the provider's own]
        #[arg(short = 'n', long, value_name = "NAMESPACE")]
        target_namespace: Option<String>,
        /// Print its version, variables and images instead
        #[arg(long)]
        describe: bool,
        /// Leave the variables as they are
        #[arg(long)]
        raw: bool,
        /// [default: standard output]
        #[arg(long, value_name = "FILE")]
        write_to: Option<PathBuf>,
    },
    /// Print any YAML with its variables filled in
    Yaml {
        /// A file or URL, or - for standard input
        #[arg(long, default_value = "-", value_name = "URL")]
        from: String,
        /// List its variables instead
        #[arg(long)]
        list_variables: bool,
    },
}

#[derive(Args)]
pub struct GenerateCluster {
    pub name: String,
    /// [default: that of the context]
    #[arg(short = 'n', long, value_name = "NAMESPACE")]
    pub target_namespace: Option<String>,
    /// [default: KUBERNETES_VERSION]
    #[arg(long, value_name = "VERSION")]
    pub kubernetes_version: Option<Version>,
    /// [default: CONTROL_PLANE_MACHINE_COUNT, or 1]
    #[arg(long, value_name = "N")]
    pub control_plane_machine_count: Option<u32>,
    /// [default: WORKER_MACHINE_COUNT, or 0]
    #[arg(long, value_name = "N")]
    pub worker_machine_count: Option<u32>,
    /// The provider that has the template [default: the one that is installed]
    #[arg(short, long, value_name = PROVIDER)]
    pub infrastructure: Option<String>,
    /// Which of its templates
    #[arg(short, long)]
    pub flavor: Option<String>,
    /// Take the template from a file or URL, or - for standard input
    #[arg(long, value_name = "URL", conflicts_with_all = ["infrastructure", "flavor", "from_config_map"])]
    pub from: Option<String>,
    /// Take the template from a ConfigMap
    #[arg(long, value_name = "NAME", conflicts_with_all = ["infrastructure", "flavor"])]
    pub from_config_map: Option<String>,
    /// [default: that of the context]
    #[arg(long, value_name = "NAMESPACE", requires = "from_config_map")]
    pub from_config_map_namespace: Option<String>,
    #[arg(long, value_name = "KEY", default_value = "template")]
    pub from_config_map_key: String,
    /// List the template's variables instead
    #[arg(long)]
    pub list_variables: bool,
    /// [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub write_to: Option<PathBuf>,
}

#[derive(Args)]
pub struct Named {
    pub name: String,
    /// [default: that of the context]
    #[arg(short, long)]
    pub namespace: Option<String>,
}

#[derive(Subcommand)]
pub enum Get {
    /// Print its admin kubeconfig
    Kubeconfig(Named),
}

#[derive(Subcommand)]
pub enum Describe {
    /// Show its objects as a tree, with their conditions
    Cluster {
        #[command(flatten)]
        cluster: Named,
        /// Show every condition of these: all, KIND or KIND/NAME
        #[arg(long, value_delimiter = ',', value_name = "OBJECTS")]
        show_conditions: Vec<String>,
        /// Show MachineSets
        #[arg(long)]
        show_machinesets: bool,
        /// Show ClusterResourceSets
        #[arg(long)]
        show_resourcesets: bool,
        /// Show the templates of machines
        #[arg(long)]
        show_templates: bool,
        /// Show a Machine's infrastructure and bootstrap objects even where their state is its own
        #[arg(long)]
        echo: bool,
        /// Give Machines of one state one line
        #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
        grouping: bool,
        /// [default: on a terminal, unless NO_COLOR is set]
        #[arg(short, long, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        color: Option<bool>,
        #[arg(long, hide = true)]
        v1beta2: bool,
    },
}

#[derive(Subcommand)]
pub enum Config {
    /// List the known providers, and where their releases are
    Repositories,
}

#[derive(Args)]
pub struct Moving {
    /// The target
    #[arg(long, value_name = "FILE", required_unless_present_any = ["to_kubeconfig_context", "to_directory", "from_directory", "dry_run"])]
    pub to_kubeconfig: Option<PathBuf>,
    /// [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub to_kubeconfig_context: Option<String>,
    /// Write the objects into this folder, and delete nothing
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["to_kubeconfig", "to_kubeconfig_context", "from_directory"])]
    pub to_directory: Option<PathBuf>,
    /// Take the objects from this folder
    #[arg(long, value_name = "FOLDER")]
    pub from_directory: Option<PathBuf>,
    /// [default: that of the source's context]
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Only say what would move
    #[arg(long)]
    pub dry_run: bool,
    /// How many requests are under way at once
    #[arg(long, default_value_t = Move::PARALLELISM, value_name = "N")]
    pub parallelism: NonZeroUsize,
    #[arg(long, hide = true)]
    pub hide_api_warnings: Option<String>,
}

/// Go's flags take `=true` and `=false`.
const SWITCHES: [&str; 13] = [
    "--all",
    "--describe",
    "--dry-run",
    "--echo",
    "--include-crd",
    "--include-namespace",
    "--list-variables",
    "--raw",
    "--show-machinesets",
    "--show-resourcesets",
    "--show-templates",
    "--v1beta2",
    "--wait-providers",
];

/// Respells what follows the word `capi` where clusterctl's habits differ from skeg's: `-v 5` is `-v`, and so on.
pub fn respell(words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut words = words.into_iter().peekable();
    let mut spelt: Vec<_> = words.next().into_iter().collect();
    if words.peek().is_none_or(|command| command != "capi") {
        return spelt.into_iter().chain(words).collect();
    }
    let level = |text: &str| text.parse::<u8>().ok();
    while let Some(word) = words.next() {
        let text = word.to_str().unwrap_or_default();
        let verbosity = match text {
            "-v" | "--v" => {
                words.next_if(|next| next.to_str().and_then(level).is_some()).and_then(|it| level(it.to_str()?))
            }
            _ => ["--v=", "-v=", "-v"].iter().find_map(|flag| level(text.strip_prefix(flag)?)),
        };
        match (verbosity, text.split_once('=').filter(|(flag, _)| SWITCHES.contains(flag))) {
            (Some(0), _) | (_, Some((_, "false"))) => {}
            (Some(_), _) => spelt.push("-v".into()),
            (_, Some((flag, "true"))) => spelt.push(flag.into()),
            _ => spelt.push(word),
        }
    }
    spelt
}
