//! In a pod of a hosted control plane, what a service manager does on a node.

pub mod renewal;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use skeg_pki::Keys;
use skeg_protocol::hosted::{EMPTY_VOLUME, JOIN_VARIABLE, KEYS, POD_VARIABLE, RUNTIME, SEED_VARIABLE, SETTINGS};
use skeg_protocol::paths::ETCD_DATA;
use skeg_protocol::{Service, files};
use skeg_spec::Component;

use crate::{disk, etcd, eventually, probe};

/// `skeg hosted run COMPONENT COMMAND...`: writes its files, waits for what it needs, and becomes it.
pub fn run(component: &str, command: &[&str]) -> Result<()> {
    let component: Component = component.parse().map_err(anyhow::Error::msg)?;
    let (program, arguments) = command.split_first().context("the command is empty")?;
    let service = install()?.into_iter().find(|service| service.component == component);
    let service = service.with_context(|| format!("{SETTINGS} has no {component}"))?;
    if component == Component::Etcd {
        prepare_volume()?;
    }
    crate::run(probe::await_needs(&service.needs)).unwrap_or_else(|error| eprintln!("{error:#}"));
    let alive = lock(component.name())?;
    files::replace(process_file(component), std::process::id().to_string(), files::PUBLIC)?;
    rustix::io::fcntl_setfd(&alive, rustix::io::FdFlags::empty())?;
    Err(std::process::Command::new(program).args(arguments).exec()).with_context(|| format!("cannot run {program}"))
}

/// `skeg hosted linger`: returns once this pod's API server has ended.
pub fn linger() -> Result<()> {
    lock(Component::ApiServer.name()).map(drop)
}

/// `skeg hosted check SECONDS`: succeeds as soon as every component of this pod is healthy.
pub fn check(seconds: &str) -> Result<()> {
    let patience = Duration::from_secs(seconds.parse()?);
    let others = services()?.into_iter().filter(|service| service.component != Component::Agent);
    let probes: Vec<_> = others.map(|service| service.health).collect();
    crate::run(async {
        if eventually(patience, || async { probe::check_all(&probes, probe::PATIENT).await.is_ok() }).await {
            return Ok(());
        }
        probe::check_all(&probes, probe::PATIENT).await
    })
}

/// Holds the ID of its process, and was written when that started.
fn process_file(component: Component) -> String {
    format!("{RUNTIME}/{component}.pid")
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

fn keys() -> Result<Keys> {
    setting(KEYS)?.with_context(|| format!("{SETTINGS} has no keys"))
}

/// Held for as long as any process has the file open.
fn lock(name: &str) -> Result<File> {
    let path = format!("{RUNTIME}/{name}.lock");
    let locked = File::create(&path).and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {path}"))
}

fn setting<T: DeserializeOwned>(name: &str) -> Result<Option<T>> {
    disk::read_json(Path::new(SETTINGS).join(name))
}

/// None on a node.
pub(crate) fn services() -> Result<Vec<Service>> {
    Component::ALL.into_iter().filter_map(|component| setting(&format!("{component}.json")).transpose()).collect()
}

/// The first container to start writes the files of all. Each pod makes its own keys, and keeps them in memory.
fn install() -> Result<Vec<Service>> {
    let (_turn, services, done) = (lock("install")?, services()?, format!("{RUNTIME}/installed"));
    if !disk::exists(&done) {
        let keys = keys()?;
        for service in &services {
            service.files.iter().try_for_each(|(path, file)| files::replace(path, file.content.expose(), file.mode))?;
            for (stem, profile) in &service.certificates {
                let pair = keys.issue(profile)?;
                files::replace(format!("{stem}.key"), pair.key.expose(), files::PRIVATE)?;
                files::replace(format!("{stem}.crt"), pair.certificate, files::PUBLIC)?;
            }
        }
        files::replace(done, "", files::PUBLIC)?;
    }
    Ok(services)
}

fn prepare_volume() -> Result<()> {
    let seed = variable(SEED_VARIABLE);
    if !seed.is_empty() {
        take_seed(&seed)?;
    }
    let may_be_empty =
        variable("ETCD_INITIAL_CLUSTER_STATE") == "new" || variable(JOIN_VARIABLE) == variable(POD_VARIABLE);
    ensure!(may_be_empty || etcd::has_data(ETCD_DATA.as_ref()), EMPTY_VOLUME);
    Ok(())
}

/// Puts restored data in place, unless an earlier start has. What was there stays on the volume.
fn take_seed(id: &str) -> Result<()> {
    if !disk::exists(etcd::seed::folder(id)?.join("member")) {
        return Ok(());
    }
    let data = Path::new(ETCD_DATA);
    let aside = data.join(format!("{}{}", etcd::ASIDE_PREFIX, etcd::timestamp()));
    disk::unless_missing(fs::rename(data.join("member"), aside)).context("cannot set etcd's data aside")?;
    etcd::seed::plant(id)
}
