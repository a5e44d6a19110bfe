//! `adopt`.

use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result};
use clap::Args;
use skeg_engine::{AdoptRequest, BadInput, Engine};
use skeg_protocol::files::{self, PRIVATE};
use skeg_spec::Ssh;

use crate::arguments::Output;
use crate::show;

#[derive(Args)]
pub struct Adopt {
    /// One of its control planes
    #[arg(value_name = "[USER@]HOST")]
    host: String,
    /// The cluster's name [default: kubeadm's clusterName]
    #[arg(long)]
    name: Option<String>,
    /// The cluster file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    to: Option<PathBuf>,
    /// What ssh connects to for a node, if not its Node's address
    #[arg(long = "host", value_name = "NODE=ADDRESS", value_parser = pair, id = "hosts")]
    hosts: Vec<(String, String)>,
    /// The network plug-in's pod ranges, if kubeadm was given none
    #[arg(long, value_delimiter = ',', value_name = "CIDR")]
    pods: Vec<ipnet::IpNet>,
    #[command(flatten)]
    login: Login,
}

#[derive(Args)]
#[command(next_help_heading = "How to log in, as under provider.ssh")]
struct Login {
    /// Root, or one who may use sudo
    #[arg(long)]
    user: Option<String>,
    /// Of the SSH servers
    #[arg(long)]
    port: Option<u16>,
    /// The private key
    #[arg(short, long, value_name = "FILE")]
    identity_file: Option<PathBuf>,
    /// Where the hosts' keys are recorded
    #[arg(long, value_name = "FILE")]
    known_hosts_file: Option<PathBuf>,
    /// An OpenSSH configuration file to use instead of yours
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// Jump hosts, as for `ssh -J`
    #[arg(long, value_name = "HOSTS")]
    jump: Option<String>,
    /// A file that holds the sudo password
    #[arg(long, value_name = "FILE")]
    sudo_password_file: Option<PathBuf>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(node, address)| (node.into(), address.into())).ok_or("write NODE=ADDRESS")
}

impl Login {
    fn settings(self, user: Option<&str>) -> Result<Ssh> {
        for file in [&self.identity_file, &self.config_file, &self.sudo_password_file].into_iter().flatten() {
            file.metadata().with_context(|| BadInput(format!("cannot read {}", file.display())))?;
        }
        let full = |path: Option<PathBuf>| path.map(absolute).transpose();
        Ok(Ssh {
            user: user.map(String::from).or(self.user),
            port: self.port,
            identity_file: full(self.identity_file)?,
            known_hosts_file: full(self.known_hosts_file)?,
            config_file: full(self.config_file)?,
            jump: self.jump,
            sudo_password_file: full(self.sudo_password_file)?,
        })
    }
}

impl Adopt {
    pub async fn run(self, engine: &Engine, output: Output) -> Result<()> {
        let Self { host, name, to, hosts, pods, login } = self;
        if let Some(taken) = to.as_ref().filter(|file| file.exists()) {
            return Err(BadInput(format!("{} exists; remove it, or name another file", taken.display())).into());
        }
        let stem = to.as_deref().and_then(Path::file_stem).map(|stem| stem.to_string_lossy().into_owned());
        let folder = PathBuf::from(format!("{}-files", stem.or(name.clone()).unwrap_or("cluster".into())));
        // Nothing says where standard output will be saved.
        let folder = if to.is_some() { folder } else { absolute(folder)? };
        let (user, first) = host.rsplit_once('@').map_or((None, &*host), |(user, first)| (Some(user), first));
        let (first, ssh, addresses) = (first.into(), login.settings(user)?, hosts.into_iter().collect());
        let adopted = engine.read_kubeadm(AdoptRequest { name, first, ssh, addresses, pods, folder }).await?;

        let base = to.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        for (path, content) in adopted.files() {
            let path = base.join(path);
            if std::fs::read(&path).is_ok_and(|found| found != content.expose().as_bytes()) {
                return Err(BadInput(format!("{} exists with other content; move it away", path.display())).into());
            }
            files::replace(path, content.expose(), PRIVATE)?;
        }
        let cluster = adopted.cluster();
        let text = serde_saphyr::to_string(cluster).context("cannot write the cluster file")?;
        match &to {
            // A flag or a variable may hold a password.
            Some(file) => files::replace(file, &text, PRIVATE)?,
            None => show::data(output, cluster, |_| text)?,
        }
        adopted.notes.iter().for_each(|note| show::say(format!("note: {note}")));
        let (name, file) = (cluster.metadata.name.clone(), to.map_or("FILE".into(), |file| file.display().to_string()));
        engine.adopt(adopted).await?;
        show::say(format!(
            "`{name}` has been read, and nothing on it changed; `skeg plan -f {file}` shows the handover"
        ));
        Ok(())
    }
}
