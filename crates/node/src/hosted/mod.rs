//! In a pod of a hosted control plane, what a service manager does on a node.

pub mod renewal;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use skeg_pki::Keys;
use skeg_protocol::hosted::{EMPTY_VOLUME, JOIN_VARIABLE, KEYS, POD_VARIABLE, RUNTIME, SEED_VARIABLE, SETTINGS, SKEG};
use skeg_protocol::paths::ETCD_DATA;
use skeg_protocol::{Service, files, ports};
use skeg_spec::Component;

use crate::{disk, etcd, eventually, probe};

/// In seconds.
const LONGEST_PAUSE: &str = "5";

/// `skeg hosted run COMPONENT COMMAND...`: writes its files, waits for what it needs, and becomes it.
pub fn run(component: &str, command: &[&str]) -> Result<()> {
    let component: Component = component.parse().map_err(anyhow::Error::msg)?;
    let (program, arguments) = command.split_first().context("the command is empty")?;
    let service = install()?.into_iter().find(|service| service.component == component);
    let service = service.with_context(|| format!("{SETTINGS} has no {component}"))?;
    if component == Component::Etcd {
        prepare_volume()?;
    }
    ensure!(component != Component::ApiServer || !disk::exists(retirement_mark()), "this replica is being removed");
    crate::run(probe::await_needs(&service.needs)).unwrap_or_else(|error| eprintln!("{error:#}"));
    let alive = lock(component.name())?;
    files::replace(process_file(component), std::process::id().to_string(), files::PUBLIC)?;
    rustix::io::fcntl_setfd(&alive, rustix::io::FdFlags::empty())?;
    Err(Command::new(program).args(arguments).exec()).with_context(|| format!("cannot run {program}"))
}

/// `skeg hosted linger`: returns once this pod's API server has ended.
pub fn linger() -> Result<()> {
    lock(Component::ApiServer.name()).map(drop)
}

/// `skeg hosted retire`: lets the API server finish its requests, and keeps it from starting again in this pod.
pub fn retire() -> Result<()> {
    files::replace(retirement_mark(), "", files::PUBLIC)?;
    signal(Component::ApiServer, Signal::TERM)?;
    linger()
}

fn retirement_mark() -> String {
    format!("{RUNTIME}/retired")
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

/// `skeg hosted pause`: freezes the API server, whose clients wait meanwhile.
pub fn pause() -> Result<()> {
    // In a group of its own it outlives the caller, whatever becomes of that.
    let mut watchdog = Command::new(SKEG);
    watchdog.args(["hosted", "resume", LONGEST_PAUSE]).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    watchdog.spawn().context("cannot make sure that the API server is resumed")?;
    signal(Component::ApiServer, Signal::STOP)
}

/// `skeg hosted resume SECONDS`: lets the API server go on after that long.
pub fn resume(seconds: &str) -> Result<()> {
    std::thread::sleep(Duration::from_secs(seconds.parse()?));
    signal(Component::ApiServer, Signal::CONT)
}

/// Does nothing to a component that is not running.
fn signal(component: Component, signal: Signal) -> Result<()> {
    let is_running = File::open(format!("{RUNTIME}/{component}.lock")).is_ok_and(|lock| lock.try_lock().is_err());
    let process = disk::peek(process_file(component)).parse().ok().and_then(Pid::from_raw).filter(|_| is_running);
    process
        .map_or(Ok(()), |process| kill_process(process, signal))
        .with_context(|| format!("cannot signal {component}"))
}

/// Holds the ID of its process, and was written when that started.
fn process_file(component: Component) -> String {
    format!("{RUNTIME}/{component}.pid")
}

/// A pod has no balancer, so there the API server has the balancer's port.
pub(crate) fn api_server_port() -> u16 {
    if variable(POD_VARIABLE).is_empty() { ports::API_SERVER } else { ports::API }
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
