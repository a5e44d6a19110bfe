//! The commands of a management cluster's controller: to install it, to be it, to ask it, and to move clusters.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use skeg_controller::{Installation, Key, Management, Settings, Summary};
use skeg_engine::{BadInput, Confinement, Engine, Options, Ui};
use skeg_kube::Api;
use skeg_spec::{Cluster, DEFAULT_VERSION, Span, VersionRequest, bad_input};
use skeg_state::Folders;

use crate::arguments::{Fleet, Global, Output};
use crate::show;

#[derive(Args)]
pub struct Init {
    /// The management cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// [default: the file's current one]
    #[arg(long)]
    context: Option<String>,
    /// Kubernetes versions whose programs the image carries [default: the newest tested]
    #[arg(long, value_delimiter = ',')]
    version: Vec<VersionRequest>,
    /// Where to push the image, for a cluster that is not in skeg's state
    #[arg(long, value_name = "HOST[/PATH]")]
    registry: Option<String>,
    /// A cluster file whose `artifacts` and `registries` say where to fetch, and how to log in
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Leave out the images and the rights that hosted control planes need
    #[arg(long)]
    no_hosted: bool,
    /// How many pods; one works at a time
    #[arg(long, default_value_t = 2, value_name = "N", value_parser = clap::value_parser!(u32).range(1..10))]
    replicas: u32,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Args)]
struct Pace {
    /// From one look at a cluster to the next
    #[arg(long, default_value = "1m", value_name = "TIME")]
    interval: Span,
    /// How many clusters are changed at a time
    #[arg(long, default_value_t = 8, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
}

#[derive(Args)]
pub struct Controller {
    /// [default: the cluster that it runs in]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Where to serve metrics [default: nowhere]
    #[arg(long, value_name = "ADDRESS")]
    metrics_address: Option<IpAddr>,
    /// The port of the metrics
    #[arg(long, default_value_t = 8080, value_name = "PORT")]
    metrics_port: u16,
    /// A hosted image that the cluster's nodes have
    #[arg(long, value_name = "IMAGE")]
    loaded_image: Vec<String>,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Args)]
pub struct Move {
    /// The cluster
    #[arg(value_name = "[NAMESPACE/]NAME")]
    cluster: Key,
    /// The kubeconfig of the management cluster that has it [default: skeg's own state]
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The context in the kubeconfig of --from
    #[arg(long, requires = "from", value_name = "CONTEXT")]
    from_context: Option<String>,
    /// The kubeconfig of the management cluster that gets it [default: skeg's own state]
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    /// The context in the kubeconfig of --to
    #[arg(long, requires = "to", value_name = "CONTEXT")]
    to_context: Option<String>,
    /// Its namespace there [default: the same]
    #[arg(long, requires = "to", value_name = "NAMESPACE")]
    to_namespace: Option<String>,
    /// Free the name of a cluster that was moved away
    #[arg(long, conflicts_with = "to")]
    forget: bool,
}

async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Api> {
    Api::connect(kubeconfig, context).await.map_err(bad_input)
}

impl Fleet {
    async fn connect(&self) -> Result<Api> {
        connect(self.kubeconfig.as_deref(), self.context.as_deref()).await
    }
}

impl Pace {
    fn check(&self) -> Result<(), BadInput> {
        (self.interval.0.as_secs() > 0).then_some(()).ok_or_else(|| BadInput("--interval must be 1s or more".into()))
    }
}

impl Init {
    pub async fn run(self, engine: &Engine, global: &Global) -> Result<()> {
        self.pace.check()?;
        if self.registry.as_deref().is_some_and(|place| !skeg_spec::is_image_repository(place)) {
            return Err(BadInput("--registry must be HOST[:PORT][/PATH] in lower case with no scheme".into()).into());
        }
        let mut settings = Cluster::named("controller");
        if let Some(file) = &self.file {
            let given = skeg_spec::load(file)?.remove(0).spec;
            (settings.spec.artifacts, settings.spec.registries) = (given.artifacts, given.registries);
        }
        let api = connect(Some(&self.kubeconfig), self.context.as_deref()).await?;
        let versions = if self.version.is_empty() { vec![DEFAULT_VERSION.into()] } else { self.version };
        let installation = Installation {
            settings,
            versions: &versions,
            registry: self.registry.as_deref(),
            hosted: !self.no_hosted,
            replicas: self.replicas,
            arguments: vec![
                format!("--interval={}s", self.pace.interval.0.as_secs()),
                format!("--concurrency={}", self.pace.concurrency),
                format!("--timeout={}s", global.timeout.0.as_secs()),
            ],
            timeout: global.timeout.0,
        };
        let image = skeg_controller::install(engine, &api, installation).await?;
        show::data(global.output, &serde_json::json!({"image": image}), |_| format!("the controller runs {image}\n"))
    }
}

impl Controller {
    pub async fn run(self, options: Options) -> Result<()> {
        self.pace.check()?;
        // The engine would otherwise put every cluster's credentials into this process's kubeconfig.
        if std::env::var_os("KUBECONFIG").is_none_or(|files| files != "/dev/null") {
            return Err(BadInput(
                "the controller needs KUBECONFIG=/dev/null; name its cluster with --kubeconfig".into(),
            )
            .into());
        }
        let api = match &self.kubeconfig {
            Some(file) => connect(Some(file), None).await?,
            None => skeg_controller::own_cluster()?,
        };
        let settings = Settings {
            api,
            folders: Folders::from_env()?,
            options,
            confinement: Confinement { loaded_images: self.loaded_image },
            interval: self.pace.interval.0,
            concurrency: self.pace.concurrency.into(),
            metrics: self.metrics_address.map(|address| (address, self.metrics_port).into()),
        };
        skeg_controller::serve(settings).await
    }
}

impl Move {
    pub async fn run(self, engine: &Engine, ui: &dyn Ui, global: &Global) -> Result<()> {
        let Key { namespace, name } = &self.cluster;
        let there = key(&format!("{}/{name}", self.to_namespace.as_ref().unwrap_or(namespace)))?.namespace;
        let from = self.from.map(|kubeconfig| Management {
            kubeconfig,
            context: self.from_context,
            namespace: namespace.clone(),
        });
        let to = self.to.map(|kubeconfig| Management { kubeconfig, context: self.to_context, namespace: there });
        if self.forget {
            return skeg_controller::forget_move(engine, from, name).await;
        }
        let comes_here = to.is_none();
        skeg_controller::Move { engine, ui, name, from, to, timeout: global.timeout.0 }.run().await?;
        let file = comes_here.then(|| engine.folder_of(name).join("cluster.yaml"));
        let text = file.iter().map(|file| format!("its cluster file is {}\n", file.display())).collect();
        show::data(global.output, &serde_json::json!({"cluster": name, "file": file}), |_| text)
    }
}

fn key(name: &str) -> Result<Key, BadInput> {
    name.parse().map_err(BadInput)
}

fn table(clusters: &[Summary]) -> String {
    let row = |cluster: &Summary| {
        [
            format!("{}/{}", cluster.namespace, cluster.name),
            cluster.state.clone(),
            cluster.provider.clone().unwrap_or_default(),
            cluster.version.clone().unwrap_or_default(),
            cluster.control_planes.to_string(),
            cluster.workers.to_string(),
            cluster.endpoint.clone().unwrap_or_default(),
        ]
    };
    show::table(
        ["NAME", "STATE", "PROVIDER", "VERSION", "CONTROL PLANES", "WORKERS", "ENDPOINT"],
        clusters.iter().map(row),
    )
}

pub async fn list(fleet: &Fleet, output: Output) -> Result<()> {
    let clusters = skeg_controller::list(&fleet.connect().await?).await.context("cannot ask the management cluster")?;
    show::data(output, &clusters, |clusters| table(clusters))
}

pub async fn status(fleet: &Fleet, name: &str, output: Output) -> Result<()> {
    let summary = skeg_controller::status(&fleet.connect().await?, &key(name)?).await?;
    let why = |summary: &Summary| summary.message.lines().map(|line| format!("{line}\n")).collect::<String>();
    show::data(output, &summary, |summary| table(std::slice::from_ref(summary)) + &why(summary))
}

pub async fn history(fleet: &Fleet, name: &str, output: Output) -> Result<()> {
    let entries = skeg_controller::history(&fleet.connect().await?, &key(name)?).await?;
    show::data(output, &entries, |entries| show::history(entries))
}
