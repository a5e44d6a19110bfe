//! The commands that work on a fleet's Git repository.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use skeg_engine::{BadInput, Engine, Ui};
use skeg_gitops::{Bootstrap, Committed, Fleet, Management, Profile, Put};
use skeg_spec::{Cluster, Span, load};

use crate::arguments::{File, Output};
use crate::show;
use crate::terminal::Terminal;

const GOES_ON: &str = "the commit stands, and the management cluster goes on; the same command waits again";

#[derive(Args)]
struct Repository {
    /// The repository, as `git clone` takes it
    #[arg(long, env = "SKEG_FLEET_REPO", hide_env_values = true, value_name = "URL")]
    repo: String,
    /// The branch that Flux follows
    #[arg(long, env = "SKEG_FLEET_BRANCH", default_value = "main")]
    branch: String,
    /// The age key file of the management cluster, to read what is encrypted
    #[arg(long, env = "SOPS_AGE_KEY_FILE", value_name = "FILE")]
    identity: Option<PathBuf>,
}

#[derive(Args)]
struct Waiting {
    /// Wait for the management cluster to act, this long for each stage [default: 30m]
    #[arg(long, value_name = "TIME", num_args = 0..=1, require_equals = true, default_missing_value = "30m")]
    wait: Option<Span>,
    /// The management cluster [default: that of a managed cluster's file]
    #[arg(long, value_name = "FILE", requires = "wait")]
    kubeconfig: Option<PathBuf>,
    /// The management cluster's context
    #[arg(long, requires = "wait")]
    context: Option<String>,
}

#[derive(Args)]
pub struct Declare {
    #[command(flatten)]
    file: File,
    #[command(flatten)]
    repository: Repository,
    /// The management cluster's public age key. A repository's first cluster needs it
    #[arg(long, value_name = "AGE_KEY", value_delimiter = ',')]
    recipient: Vec<String>,
    #[command(flatten)]
    bootstrap: Bootstrap,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(Args)]
pub struct Remove {
    /// The cluster's name
    name: String,
    #[command(flatten)]
    repository: Repository,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(Args)]
pub struct Secret {
    /// The cluster's name
    name: String,
    /// Plain Secrets, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
    /// Which part of the cluster gets them
    #[arg(long, value_enum, default_value_t = Profile::Applications)]
    profile: Profile,
    #[command(flatten)]
    repository: Repository,
}

#[derive(Args)]
pub struct Reveal {
    /// From the top of the repository
    path: String,
    #[command(flatten)]
    repository: Repository,
}

fn tell(line: &str) {
    show::say(line);
}

fn report(output: Output, committed: &Committed) -> Result<()> {
    show::say(
        committed.commit.as_ref().map_or("the repository is up to date".into(), |commit| format!("pushed {commit}")),
    );
    show::data(output, committed, |_| String::new())
}

impl Repository {
    fn open(&self) -> Result<Fleet<'_>> {
        Fleet::open(&self.repo, &self.branch, self.identity.as_deref(), &tell)
    }
}

impl Waiting {
    /// How to wait for this cluster, if at all. It is asked before the commit, so that a mistake here changes nothing.
    async fn connect(&self, file: Option<&Cluster>) -> Result<Option<(Management<'static>, skeg_spec::Crossplane)>> {
        let Some(deadline) = self.wait else { return Ok(None) };
        let cloud = file.and_then(|file| file.spec.provider.cloud());
        let mut way = cloud.map(|cloud| cloud.crossplane().clone()).unwrap_or_default();
        if self.kubeconfig.is_some() || self.context.is_some() {
            way.kubeconfig = self.kubeconfig.as_ref().map(std::path::absolute).transpose()?;
            way.context.clone_from(&self.context);
        }
        if way.kubeconfig.is_none() && way.context.is_none() {
            return Err(BadInput("--wait needs the management cluster: pass --kubeconfig or --context".into()).into());
        }
        way.timeout = Some(deadline);
        let management = Management::connect(way.kubeconfig.as_deref(), way.context.as_deref(), deadline.0, &tell);
        Ok(Some((management.await?, way)))
    }
}

impl Declare {
    pub async fn run(self, put: Put, engine: &Engine, terminal: &Terminal, output: Output) -> Result<()> {
        let (files, mut ways) = (load(&self.file.file)?, Vec::new());
        for file in &files {
            engine.refuse_second_owner(&file.metadata.name).await?;
            ways.extend(self.waiting.connect(Some(file)).await?);
        }
        let confirm = &|question: &str| terminal.confirm(question);
        let committed = self.repository.open()?.put(put, &files, &self.recipient, &self.bootstrap, confirm)?;
        report(output, &committed)?;
        for ((mut cluster, stages), (management, way)) in
            committed.clusters.into_iter().zip(committed.kustomizations).zip(ways)
        {
            let waiting = async {
                management.applied(&stages[0]).await?;
                match cluster.spec.provider.crossplane_mut() {
                    Some(crossplane) => {
                        *crossplane = way;
                        engine.follow(&cluster).await.map(drop)?;
                    }
                    None => management.ready(&cluster).await?,
                }
                for stage in &stages[1..] {
                    management.applied(stage).await?;
                }
                anyhow::Ok(())
            };
            waiting.await.context(GOES_ON)?;
            show::say(format!("`{}` is ready", cluster.metadata.name));
        }
        Ok(())
    }
}

impl Remove {
    pub async fn run(self, engine: &Engine, terminal: &Terminal, output: Output) -> Result<()> {
        let way = self.waiting.connect(None).await?;
        let committed = self.repository.open()?.remove(&self.name, &|question| terminal.confirm(question))?;
        report(output, &committed)?;
        if let Some((management, _)) = way {
            management.gone(&committed.clusters[0]).await.context(GOES_ON)?;
        }
        engine.unfollow(&self.name).await
    }
}

impl Secret {
    pub fn run(self, output: Output) -> Result<()> {
        report(output, &self.repository.open()?.put_secrets(&self.name, self.profile, &self.file)?)
    }
}

impl Reveal {
    pub fn run(self, output: Output) -> Result<()> {
        let documents = self.repository.open()?.reveal(&self.path)?;
        show::objects(output, &documents)
    }
}
