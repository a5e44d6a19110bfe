//! The changes that skeg makes to a repository. Each is one commit, and can be made again without harm.

use std::collections::HashMap;
use std::path::{Component, Path};

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::{Value, json};
use skeg_render::managed::refused_change;
use skeg_spec::{Cluster, is_dns_label};
use skeg_state::encryption::Identity;

use crate::git::Checkout;
use crate::layout::{Paths, Profile, Settings, yaml};
use crate::resource::Declaration;
use crate::{bad_input, flux, refuse, resource, secrets};

const OBJECTS: &str = "infrastructure/objects.yaml";
const FILES: &str = "infrastructure/files.yaml";
const COMPONENTS: &str = "flux/components.yaml";
const SYNC: &str = "flux/sync.yaml";
const LOGIN: &str = "flux/git-login.yaml";

pub struct Fleet<'a> {
    checkout: Checkout,
    url: &'a str,
    identity: Option<Identity>,
    tell: &'a dyn Fn(&str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Put {
    Add,
    Update,
}

/// How a cluster gets its own Flux. In an update, what is not given stays as it is.
#[derive(clap::Args)]
pub struct Bootstrap {
    /// The repository as clusters reach it [default: --repo]
    #[arg(long, value_name = "URL")]
    flux_url: Option<String>,
    /// A Secret with which clusters read the repository, as `flux create secret git --export` prints it
    #[arg(long, value_name = "FILE")]
    git_secret: Option<std::path::PathBuf>,
    /// What installs Flux [default: what `flux install --export` prints]
    #[arg(long, value_name = "FILE")]
    flux_manifests: Option<std::path::PathBuf>,
    /// Do not install Flux on the cluster
    #[arg(long, conflicts_with_all = ["flux_url", "git_secret", "flux_manifests"])]
    no_bootstrap: bool,
}

/// A [`Bootstrap`] with its files read.
struct Given {
    url: Option<String>,
    login: Option<Value>,
    components: Option<String>,
}

#[derive(Serialize)]
pub struct Committed {
    /// `None` if the repository was like that already.
    pub commit: Option<String>,
    /// As the repository has them, or had them.
    #[serde(skip)]
    pub clusters: Vec<Cluster>,
    /// The Kustomizations that the management cluster gets for each cluster, in their order.
    #[serde(skip)]
    pub kustomizations: Vec<Vec<Value>>,
}

fn find(name: &str, read: impl Fn(&str) -> Result<Option<String>>) -> Result<Option<Cluster>> {
    if !is_dns_label(name) {
        refuse!("{name:?} cannot be the name of a cluster");
    }
    let path = Paths(name).file();
    let parse =
        |text: String| serde_saphyr::from_str(&text).with_context(|| format!("cannot read {path} in the repository"));
    read(&path)?.map(parse).transpose()
}

fn stored(checkout: &Checkout, name: &str) -> Result<Option<Cluster>> {
    find(name, |path| checkout.read(path))
}

/// Writes the cluster's entry for the folders as `digests` has them, and returns its Kustomizations.
fn enter(checkout: &Checkout, digests: &HashMap<String, String>, cluster: &Cluster) -> Result<Vec<Value>> {
    let digest = |folder: String| digests.get(&folder).with_context(|| format!("the repository lacks {folder}"));
    let paths = Paths(&cluster.metadata.name);
    let mut objects = vec![flux::maker(cluster, digest(paths.profile(Profile::Infrastructure))?)];
    if checkout.has(&paths.at(COMPONENTS)) {
        objects.extend(flux::installer(cluster, digest(paths.at("flux"))?));
    }
    checkout.write(&paths.entry(), &yaml(&objects)?)?;
    objects.retain(|object| object["kind"] == "Kustomization");
    Ok(objects)
}

impl<'a> Fleet<'a> {
    pub fn open(url: &'a str, branch: &str, identity: Option<&Path>, tell: &'a dyn Fn(&str)) -> Result<Self> {
        let identity = identity.map(Identity::read).transpose().map_err(bad_input)?;
        let checkout = Checkout::open(url, branch)?;
        Settings::read(&checkout).map(|_| Self { checkout, url, identity, tell })
    }

    /// `confirm` is asked before an update that may remove machines.
    pub fn put(
        &mut self,
        put: Put,
        clusters: &[Cluster],
        recipients: &[String],
        bootstrap: &Bootstrap,
        confirm: &dyn Fn(&str) -> Result<()>,
    ) -> Result<Committed> {
        let declared = clusters.iter().map(resource::declare).collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = clusters.iter().map(|cluster| cluster.metadata.name.as_str()).collect();
        let is_new = put == Put::Add && !bootstrap.no_bootstrap;
        let manifests = bootstrap.flux_manifests.as_deref();
        let given = Given {
            url: bootstrap.flux_url.as_deref().map(flux::url).transpose()?,
            login: bootstrap.git_secret.as_deref().map(login).transpose()?,
            components: (is_new || manifests.is_some()).then(|| flux::components(manifests)).transpose()?,
        };
        let (identity, url) = (self.identity.as_ref(), self.url);
        let put_one =
            |checkout: &Checkout, settings: &Settings, Declaration { cluster, objects, files }: &Declaration| {
                let paths = Paths(&cluster.metadata.name);
                let old = stored(checkout, paths.0)?;
                judge(put, old.as_ref(), cluster, confirm)?;
                if old.is_none() {
                    found(checkout, paths, settings)?;
                }
                checkout.write(&paths.file(), &yaml(&[json!(cluster)])?)?;
                checkout.write(&paths.at(OBJECTS), &yaml(objects)?)?;
                match files {
                    Some(_) if put == Put::Add && old.is_some() => {}
                    Some(files) => secrets::write(checkout, &paths.at(FILES), files, &settings.recipients, identity)?,
                    None => checkout.remove(&paths.at(FILES))?,
                }
                if bootstrap.no_bootstrap {
                    [COMPONENTS, SYNC, LOGIN].into_iter().try_for_each(|path| checkout.remove(&paths.at(path)))?;
                } else if put == Put::Update || old.is_none() {
                    given.write(checkout, paths, settings, url, identity)?;
                }
                anyhow::Ok(())
            };
        let message = format!("{} {}", if put == Put::Add { "Add" } else { "Update" }, names.join(", "));
        let (kustomizations, commit) = self.checkout.change(&message, self.tell, |checkout| {
            let settings = Settings::settle(checkout, recipients)?;
            declared.iter().try_for_each(|one| put_one(checkout, &settings, one))?;
            let digests = checkout.digests()?;
            declared.iter().map(|one| enter(checkout, &digests, &one.cluster)).collect()
        })?;
        Ok(Committed { commit, clusters: declared.into_iter().map(|one| one.cluster).collect(), kustomizations })
    }

    /// A cluster that was removed earlier counts as removed.
    pub fn remove(&mut self, name: &str, confirm: &dyn Fn(&str) -> Result<()>) -> Result<Committed> {
        let checkout = &self.checkout;
        let Some(cluster) = stored(checkout, name)? else {
            let Some(cluster) = find(name, |path| checkout.read_deleted(path))? else {
                refuse!("the repository has no cluster named `{name}`");
            };
            return Ok(Committed { commit: None, clusters: vec![cluster], kustomizations: Vec::new() });
        };
        confirm(&match cluster.spec.provider.cloud() {
            Some(_) => format!("this deletes `{name}` with all its machines and data"),
            None => format!("this removes `{name}`, and deletes its machines if its deletion policy says so"),
        })?;
        let ((), commit) = self.checkout.change(&format!("Remove {name}"), self.tell, |checkout| {
            Settings::settle(checkout, &[])?;
            checkout.remove(&Paths(name).entry()).and_then(|()| checkout.remove(&Paths(name).home()))
        })?;
        Ok(Committed { commit, clusters: vec![cluster], kustomizations: Vec::new() })
    }

    /// Commits the Secrets of a file, encrypted for whoever applies the profile.
    pub fn put_secrets(&mut self, name: &str, profile: Profile, file: &Path) -> Result<Committed> {
        let (given, paths, identity, tell) = (secrets::read(file)?, Paths(name), self.identity.as_ref(), self.tell);
        let (cluster, commit) = self.checkout.change(&format!("Set secrets of {name}"), tell, |checkout| {
            let Some(cluster) = stored(checkout, name)? else {
                refuse!("the repository has no cluster named `{name}`")
            };
            let (settings, folder) = (Settings::settle(checkout, &[])?, paths.profile(profile));
            let (recipients, home) = match profile {
                Profile::Infrastructure => (settings.recipients, flux::namespace(&cluster)),
                _ => (secrets::recipients(checkout, paths)?, "default"),
            };
            let listed = checkout.read(&format!("{folder}/kustomization.yaml"))?;
            for mut secret in given.iter().cloned() {
                let metadata = &mut secret["metadata"];
                let namespace = metadata["namespace"].as_str().unwrap_or(home).to_owned();
                let file = format!("secret.{namespace}.{}.yaml", metadata["name"].as_str().unwrap_or_default());
                metadata["namespace"] = namespace.into();
                if listed.as_ref().is_some_and(|listed| !listed.contains(&file)) {
                    tell(&format!("Flux will apply {file} only once {folder}/kustomization.yaml lists it"));
                }
                secrets::write(checkout, &format!("{folder}/{file}"), &secret, &recipients, identity)?;
            }
            enter(checkout, &checkout.digests()?, &cluster).map(|_| cluster)
        })?;
        Ok(Committed { commit, clusters: vec![cluster], kustomizations: Vec::new() })
    }

    /// The documents of an encrypted file.
    pub fn reveal(&self, path: &str) -> Result<Vec<Value>> {
        let Some(identity) = &self.identity else { refuse!("name an age key file with --identity") };
        if !Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
            refuse!("{path} is not a path from the top of the repository");
        }
        secrets::reveal(&self.checkout, path, identity)
    }
}

fn login(file: &Path) -> Result<Value> {
    let Ok([mut secret]) = <[Value; 1]>::try_from(secrets::read(file)?) else {
        refuse!("{} must hold one Secret", file.display());
    };
    secret["metadata"] = json!({"name": flux::SYSTEM, "namespace": flux::SYSTEM});
    Ok(secret)
}

fn judge(put: Put, old: Option<&Cluster>, new: &Cluster, confirm: &dyn Fn(&str) -> Result<()>) -> Result<()> {
    let name = &new.metadata.name;
    let old = match (put, old) {
        (Put::Add, Some(old)) if old != new => {
            refuse!("the repository has `{name}` already; `skeg fleet update` changes it")
        }
        (Put::Add, _) => return Ok(()),
        (Put::Update, None) => refuse!("the repository has no cluster named `{name}`; `skeg fleet add` adds it"),
        (Put::Update, Some(old)) => old,
    };
    if flux::namespace(old) != flux::namespace(new) {
        refuse!("the namespace of `{name}` cannot change: Flux would delete the cluster in the old one");
    }
    if let Some(why) = refused_change(old, new) {
        refuse!("`{name}`: {why}");
    }
    let loses_machines = old.spec.pools().any(|was| {
        let kept = new.spec.pools().find(|is| is.name == was.name);
        kept.is_none_or(|is| {
            is.size < was.size
                || (is.machine, is.machine_overrides) != (was.machine, was.machine_overrides)
                || was.hosts.iter().any(|it| is.hosts.iter().all(|host| host.address != it.address))
        })
    });
    if loses_machines || old.spec.version != new.spec.version {
        confirm(&format!("this may drain, replace or remove machines of `{name}`"))?;
    }
    Ok(())
}

/// What a cluster gets once: its key and its profiles.
fn found(checkout: &Checkout, paths: Paths, settings: &Settings) -> Result<()> {
    if let Some(taken) = [paths.home(), paths.entry()].iter().find(|path| checkout.has(path)) {
        refuse!("{taken} is in the repository already, and is not skeg's");
    }
    secrets::make_key(checkout, paths, &settings.recipients)?;
    // Flux fails on a missing folder, and Git keeps no empty one.
    Profile::ORDER.into_iter().try_for_each(|profile| {
        let text = format!("Flux applies the manifests in this folder to `{}`, as its {}.\n", paths.0, profile.name());
        checkout.write(&format!("{}/README.md", paths.profile(profile)), &text)
    })
}

impl Given {
    fn write(
        &self,
        checkout: &Checkout,
        paths: Paths,
        settings: &Settings,
        repo: &str,
        key: Option<&Identity>,
    ) -> Result<()> {
        if let Some(components) = &self.components {
            checkout.write(&paths.at(COMPONENTS), components)?;
        } else if !checkout.has(&paths.at(COMPONENTS)) {
            if self.url.is_some() || self.login.is_some() {
                refuse!("`{}` has no Flux of its own; --flux-manifests gives it one", paths.0);
            }
            return Ok(());
        } else if self.url.is_none() && self.login.is_none() {
            return Ok(());
        }
        if let Some(login) = &self.login {
            secrets::write(checkout, &paths.at(LOGIN), login, &settings.recipients, key)?;
        }
        let old = skeg_addons::parse(&checkout.read(&paths.at(SYNC))?.unwrap_or_default())?;
        let known = self.url.as_deref().or(old.iter().find_map(|object| object["spec"]["url"].as_str()));
        let (url, has_login) = (flux::url(known.unwrap_or(repo))?, checkout.has(&paths.at(LOGIN)));
        if url.starts_with("ssh:") && !has_login {
            refuse!("Flux needs a key to read {url}; pass --git-secret");
        }
        checkout.write(&paths.at(SYNC), &yaml(&flux::sync(paths, &url, &checkout.branch, has_login))?)
    }
}
