//! `backup`, `backups` and `restore`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use skeg_engine::{BackupFile, Engine, Manifest, RestoreFrom};

use crate::arguments::{File, Output, Waivers};
use crate::show;

#[derive(Args)]
pub struct Backup {
    /// The cluster's name
    name: String,
    /// A file or s3://BUCKET/KEY. In a folder, or after a final slash, skeg names the file
    #[arg(long, value_name = "PLACE")]
    to: String,
    /// The public age key to encrypt to; give several to let any of them open it
    #[arg(long, required = true, value_delimiter = ',', value_name = "AGE_KEY")]
    recipient: Vec<String>,
}

#[derive(Subcommand)]
pub enum Inspect {
    /// List the backups in a folder, or under s3://BUCKET/PREFIX
    List {
        /// A folder, or s3://BUCKET/PREFIX
        place: String,
    },
    /// Decrypt and read all of a backup, and say what it holds
    Verify {
        /// A file or s3://BUCKET/KEY
        backup: String,
        /// The age key file that opens it
        #[arg(long, value_name = "KEY_FILE")]
        identity: PathBuf,
    },
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    file: File,
    /// The backup: a file or s3://BUCKET/KEY
    #[arg(long, value_name = "BACKUP", requires = "identity", required_unless_present = "from_member")]
    from: Option<String>,
    /// The age key file that opens it
    #[arg(long, value_name = "KEY_FILE", requires = "from")]
    identity: Option<PathBuf>,
    /// Instead, recover a lost quorum from the etcd data of this control plane
    #[arg(long, value_name = "NODE", conflicts_with_all = ["from", "identity"])]
    from_member: Option<String>,
    #[command(flatten)]
    pub waivers: Waivers,
}

impl Backup {
    pub async fn run(self, engine: &Engine, output: Output) -> Result<()> {
        let written = engine.backup(&self.name, &self.to, &self.recipient).await?;
        show::say(format!("wrote and read back {}", describe(&written.manifest)));
        show::say("the contents of volumes are not in it");
        show::data(output, &written, |written| format!("{}\n", written.location))
    }
}

impl Inspect {
    pub async fn run(self, output: Output) -> Result<()> {
        match self {
            Self::List { place } => {
                let row = |BackupFile { location, bytes, written }: &BackupFile| {
                    [location.clone(), format!("{written:.0}"), HumanBytes(*bytes).to_string()]
                };
                let files = skeg_engine::list_backups(&place).await?;
                show::data(output, &files, |files| show::table(["BACKUP", "WRITTEN", "SIZE"], files.iter().map(row)))
            }
            Self::Verify { backup, identity } => {
                let manifest = skeg_engine::verify_backup(&backup, &identity).await?;
                show::data(output, &manifest, |manifest| format!("{backup} is intact: {}\n", describe(manifest)))
            }
        }
    }
}

impl Restore {
    pub async fn run(self, engine: &Engine, output: Output) -> Result<()> {
        let cluster = &crate::import::load_one(&self.file.file, "a restore")?;
        let from = match (&self.from, &self.identity) {
            (Some(location), Some(identity)) => RestoreFrom::Backup { location, identity },
            _ => RestoreFrom::Member(self.from_member.as_deref().unwrap_or_default()),
        };
        show::outcome(output, &engine.restore(cluster, from).await?)
    }
}

/// `skeg node back-up`, which the agent runs.
pub fn on_schedule() -> Result<()> {
    let written = crate::internal::on_own_node(skeg_engine::back_up_if_due)?;
    written.inspect(|written| eprintln!("backed up to {}", written.location));
    Ok(())
}

fn describe(Manifest { cluster, created, version, snapshot_bytes, .. }: &Manifest) -> String {
    format!("`{cluster}` as of {created}, Kubernetes {version}, {} of etcd data", HumanBytes(*snapshot_bytes))
}
