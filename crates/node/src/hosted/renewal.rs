//! Renews a pod's certificates in place. Nothing here can replace the pod, which would do the same.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::Signal;
use skeg_protocol::hosted::Greeting;
use skeg_protocol::{Service, files};
use skeg_spec::Component;

use super::{keys, process_file, services, signal};
use crate::disk;

/// How far through their life the first replica's certificates are renewed, in percent, and over how much more the
/// others follow, so that one API server restarts at a time.
const DUE: i64 = 50;
const SPREAD: i64 = 30;
/// An API server makes a certificate for its calls to itself when it starts, and some releases give that a year.
const LONGEST_LIFE: i64 = 365 * 24 * 3600;

/// `skeg node renew-pod`, which the pod's agent runs.
pub fn renew() -> Result<()> {
    let Greeting { replica, replicas } = Greeting::of_this_pod()?;
    let (keys, now) = (keys()?, jiff::Timestamp::now().as_second());
    for service in services()? {
        for (stem, profile) in &service.certificates {
            let (path, key) = (format!("{stem}.crt"), disk::peek(format!("{stem}.key")).into());
            let text = disk::peek(&path);
            let old = skeg_pki::inspect(&text).with_context(|| format!("cannot read {path}"))?;
            let life = LONGEST_LIFE.min(old.not_after - old.issued());
            if now >= old.issued() + life * (DUE + SPREAD * i64::from(replica) / i64::from(replicas)) / 100 {
                // The key stays, so no reader can find a certificate beside another's key.
                let signer = keys.signer(profile.issuer).clone();
                files::replace(&path, signer.recertify(profile, &key, &text)?, files::PUBLIC)?;
                eprintln!("renewed {path}");
            }
        }
        // etcd reads its files at every handshake, and the agent whenever it is refused.
        if !matches!(service.component, Component::Etcd | Component::Agent) {
            restart_if_older(&service)?;
        }
    }
    Ok(())
}

/// Ends a process that began before one of its certificates. The kubelet starts it again.
fn restart_if_older(service: &Service) -> Result<()> {
    let (component, written) = (service.component, |path: String| fs::metadata(path).ok()?.modified().ok());
    let renewed = service.certificates.keys().filter_map(|stem| written(format!("{stem}.crt"))).max();
    if written(process_file(component)).is_some_and(|started| Some(started) < renewed) {
        eprintln!("restarting {component}");
        signal(component, Signal::TERM)?;
    }
    Ok(())
}
