//! `create cluster`: gathers what flags leave open, renders, and prints or applies.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::flags::Flags;
use crate::keys::Credentials;
use crate::management::{Management, name_of};
use crate::platform::{Platform, aws, azure, bare, kubevirt, powervs};
use crate::render::{Draft, Objects};
use crate::{Printed, User, apply, bad_input, compatibility, files, release, rollout};

#[derive(Subcommand)]
pub enum CreateCluster {
    /// With nodes that you join yourself
    None(Box<On<bare::NoPlatform>>),
    /// With nodes from the assisted installer's Agents
    Agent(Box<On<bare::Agent>>),
    /// With KubeVirt virtual machines as nodes
    Kubevirt(Box<On<kubevirt::KubeVirt>>),
    /// On Amazon Web Services
    Aws(Box<On<aws::Aws>>),
    /// On Azure
    Azure(Box<On<azure::Azure>>),
    /// On IBM Power Virtual Server
    Powervs(Box<On<powervs::PowerVs>>),
}

#[derive(Args)]
pub struct On<P: Args> {
    #[command(flatten)]
    platform: P,
    #[command(flatten)]
    flags: Flags,
}

impl<P: Args + Platform> On<P> {
    fn parts(&mut self) -> (&mut dyn Platform, &Flags) {
        (&mut self.platform, &self.flags)
    }
}

impl CreateCluster {
    pub async fn run(mut self, user: &dyn User) -> Result<Printed> {
        let (platform, flags) = match &mut self {
            Self::None(on) => on.parts(),
            Self::Agent(on) => on.parts(),
            Self::Kubevirt(on) => on.parts(),
            Self::Aws(on) => on.parts(),
            Self::Azure(on) => on.parts(),
            Self::Powervs(on) => on.parts(),
        };
        let began = Instant::now();
        // A rendering needs no cluster, unless the flags leave something to look up.
        let connection = OnceCell::new();
        let management = async || connection.get_or_try_init(|| flags.access.connect()).await;
        let making = async {
            let objects = objects(platform, flags, &management, user).await?;
            if !flags.renders() {
                compatibility::check_architecture(management().await?, flags, &objects, user).await?;
                apply::apply(management().await?, &objects, user).await?;
            }
            Ok(objects)
        };
        let objects = flags.access.promptly(making).await?;
        if flags.renders() {
            return print(objects, flags, user);
        }
        if flags.wait {
            let left = flags.access.limit().map_or(Duration::MAX, |limit| limit.saturating_sub(began.elapsed()));
            rollout::wait(management().await?, &objects, left, user).await?;
        }
        let pools: Vec<_> = objects.pools.iter().map(name_of).collect();
        let json = json!({"name": flags.name, "namespace": flags.access.namespace, "nodePools": pools});
        Ok(Printed { text: String::new(), json })
    }
}

async fn objects<'a>(
    platform: &mut dyn Platform,
    flags: &Flags,
    management: &impl AsyncFn() -> Result<&'a Management>,
    user: &dyn User,
) -> Result<Objects> {
    flags.check().map_err(bad_input)?;
    if flags.version_check {
        compatibility::check_operator(management().await?).await?;
    }
    let credentials = match platform.credentials_secret() {
        Some(name) => Credentials::from_secret(management().await?, name).await?,
        None if flags.pull_secret.is_empty() => return Err(bad_input("--pull-secret is required")),
        None => Credentials::default(),
    };
    let mut draft = Draft::new(flags, &credentials.overridden_by(flags)?, user).map_err(bad_input)?;
    if let Some(address) = platform.node_port_address(flags).filter(|address| address.is_empty()) {
        let lookup = async { management().await?.node_address().await };
        *address = lookup.await.context("no address was given for the API server, and no Node supplies one")?;
        user.tell(&format!("publishing the control plane at {address}, the address of a management node"));
    }
    if flags.release_image.is_empty() && !flags.release_stream.is_empty() {
        let stream = &flags.release_stream;
        let lookup = async { release::newest(management().await?, stream).await };
        let image = lookup.await.with_context(|| format!("cannot look up {stream}; pass --release-image instead"))?;
        user.tell(&format!("the newest supported release of {stream} is {image}"));
        draft.spec["release"]["image"] = json!(image);
    }
    platform.complete(&mut draft).map_err(bad_input)?;
    draft.finish()
}

fn print(mut objects: Objects, flags: &Flags, user: &dyn User) -> Result<Printed> {
    if !flags.render_sensitive {
        objects.supporting.retain(|object| object["kind"] == "ConfigMap");
        user.tell("the Secrets are left out; --render-sensitive includes them");
    }
    let Objects { namespace, supporting, cluster, pools } = objects;
    let all: Vec<Value> = [vec![namespace], supporting, vec![cluster], pools].concat();
    let text = all.iter().map(|object| Ok(serde_saphyr::to_string(object)? + "---\n")).collect::<Result<String>>()?;
    let Some(path) = &flags.render_into else {
        return Ok(Printed { text, json: json!({"apiVersion": "v1", "kind": "List", "items": all}) });
    };
    files::write(path, &text, flags.render_sensitive).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(Printed { text: String::new(), json: json!({"file": path.to_string_lossy()}) })
}
