//! Putting a service's files on disk and taking them off again.
//!
//! A path is skeg's exactly while a stored form lists it. So the user's file is kept aside before a form is
//! stored, and skeg's file is removed before the last form that lists it goes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use skeg_protocol::{Installed, Service, paths};
use skeg_spec::Component;

use super::kept;
use super::store::{self, Form, pair_paths};
use crate::disk::{self, Entry};
use crate::host::{ledger, protocols};
use crate::layout;
use crate::manager::{Environment, Manager};

type Paths = BTreeSet<PathBuf>;

/// Refuses a form that could not be installed as it is meant.
pub fn check(form: &Form, first_start: &Environment, manager: Manager) -> Result<()> {
    let service = &form.installed.service;
    ensure!(service.command.first().is_some_and(|program| program.starts_with('/')), "the command names no program");
    for name in service.env.keys().chain(first_start.keys()) {
        let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(plain && name.starts_with(|first: char| !first.is_ascii_digit()), "{name:?} cannot name a variable");
    }
    let mut texts = service.command.iter().chain(service.env.values()).chain(first_start.values());
    ensure!(texts.all(|text| !text.contains('\0')), "an argument or variable holds a NUL character");
    for path in listed([service], manager) {
        let direct = path.is_absolute() && path.components().all(|part| part != std::path::Component::ParentDir);
        ensure!(direct, "{} is not an absolute path without `..`", path.display());
        ensure!(!path.symlink_metadata().is_ok_and(|found| found.is_dir()), "{} is a folder", path.display());
    }
    for stem in form.key_pairs.keys() {
        ensure!(service.certificates.contains_key(stem), "the key pair {stem} is not one of the service's");
    }
    Ok(())
}

/// Installs a form as unsettled. A settled form that it replaces becomes the fallback.
pub fn install(form: &Form, manager: Manager) -> Result<()> {
    let service = &form.installed.service;
    let component = service.component;
    let wanted = listed([service], manager);
    keep_users_files(&wanted, manager)?;
    ledger::note_folders_for(&wanted)?;
    ledger::update(|ledger| ledger.ran_etcd |= component == Component::Etcd)?;
    let mut released = Paths::new();
    match store::read(component)? {
        Some(former) if former.settled => disk::write_json(layout::fallback(component), &Form::capture(former))?,
        Some(abandoned) => {
            let fallback = store::fallback(component)?.map(|form| form.installed.service);
            let still_listed = listed(fallback.iter().chain([service]), manager);
            released = release(component, &listed([&abandoned.service], manager) - &still_listed, manager)?;
        }
        None => {}
    }
    store::write(&Installed { settled: false, ..form.installed.clone() })?;
    released.iter().try_for_each(|path| kept::give_back(path))?;

    let pairs = form.key_pairs.iter().flat_map(|(stem, pair)| {
        pair_paths(stem).into_iter().zip([Entry::public(&pair.certificate), Entry::private(pair.key.expose())])
    });
    disk::put(&entries(service).chain(pairs).chain(manager.entries(service)).collect::<Vec<_>>())?;
    protocols::provide(service)?;
    manager.enable(component)?;
    release(component, outdated(service, manager)?, manager).map(drop)
}

/// Marks the installed form as one that works, and drops the fallback.
pub fn settle(installed: &Installed, manager: Manager) -> Result<()> {
    let component = installed.service.component;
    let released = release(component, outdated(&installed.service, manager)?, manager)?;
    store::write(&Installed { settled: true, ..installed.clone() })?;
    disk::remove(layout::fallback(component))?;
    released.iter().try_for_each(|path| kept::give_back(path))
}

/// Removes every trace of a service that has stopped.
pub fn uninstall(component: Component, manager: Manager) -> Result<()> {
    manager.note_removal(component)?;
    let released = release(component, listed(&store::forms(component)?, manager), manager)?;
    disk::remove(layout::first_start(component))?;
    disk::remove(layout::halted(component))?;
    store::remove(component)?;
    released.iter().try_for_each(|path| kept::give_back(path))
}

/// Whether the service's files and links are as installed.
pub fn is_intact(service: &Service, manager: Manager) -> bool {
    // Calico and Cilium put their own builds in the place of the stock plug-ins.
    let is_replaced = |path: &Path| path.starts_with(paths::CNI_BIN) && !path.is_symlink() && path.is_file();
    entries(service).all(|(path, entry)| entry.is_at(&path) || is_replaced(&path)) && manager.is_intact(service)
}

fn entries(service: &Service) -> impl Iterator<Item = (PathBuf, Entry)> {
    let files = service.files.iter();
    let files = files.map(|(path, file)| (path.into(), Entry::File { content: file.content.clone(), mode: file.mode }));
    files.chain(service.links.iter().map(|(path, target)| (path.into(), Entry::Link(target.into()))))
}

pub fn listed<'a>(services: impl IntoIterator<Item = &'a Service>, manager: Manager) -> Paths {
    let mut paths = Paths::new();
    for service in services {
        paths.extend(service.files.keys().chain(service.links.keys()).map(PathBuf::from));
        paths.extend(service.certificates.keys().flat_map(|stem| pair_paths(stem)));
        paths.extend(manager.paths(service.component));
    }
    paths
}

/// What the fallback lists and `service` does not.
fn outdated(service: &Service, manager: Manager) -> Result<Paths> {
    let fallback = store::fallback(service.component)?.map(|form| form.installed.service);
    Ok(&listed(&fallback, manager) - &listed([service], manager))
}

fn keep_users_files(wanted: &Paths, manager: Manager) -> Result<()> {
    // The disk is looked at before the forms: a file that another call has just written is listed by then.
    let present: Vec<&Path> = wanted.iter().map(PathBuf::as_path).filter(|path| disk::exists(path)).collect();
    if present.is_empty() {
        return Ok(());
    }
    let ours = listed(&store::all_forms()?, manager);
    present.into_iter().filter(|path| !ours.contains(*path)).try_for_each(kept::keep)
}

/// Removes those of `paths` that no other service lists, and answers them.
fn release(component: Component, paths: Paths, manager: Manager) -> Result<Paths> {
    if paths.is_empty() {
        return Ok(paths);
    }
    let forms = store::all_forms()?;
    let released = &paths - &listed(forms.iter().filter(|other| other.component != component), manager);
    released.iter().try_for_each(disk::remove)?;
    // containerd takes even an empty folder for a registry's own settings, and then skips those for every registry.
    for hosts in released.iter().filter(|path| path.ends_with("hosts.toml")) {
        _ = std::fs::remove_dir(disk::folder_of(hosts));
    }
    Ok(released)
}
