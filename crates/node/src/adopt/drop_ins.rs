//! Drop-ins such as `10-kubeadm.conf`, which would put the former command line into skeg's unit.

use std::path::{Path, PathBuf};

use anyhow::Result;
use skeg_spec::Component;

use crate::blocking;
use crate::disk::{self, Entry};
use crate::host::ledger::{self, Ledger};
use crate::manager::systemctl;
use crate::service::kept;

fn folder(component: Component) -> PathBuf {
    format!("/etc/systemd/system/{component}.service.d").into()
}

fn nothing() -> Entry {
    Entry::Link("/dev/null".into())
}

/// Others, such as those with a proxy's address or limits, stay in effect.
pub async fn mask(component: Component) -> Result<()> {
    let listed = systemctl(&["show", "--property=DropInPaths", "--value", component.name()]).await?;
    let sets_command = |path: &&Path| disk::peek(path).lines().any(|line| line.trim_start().starts_with("ExecStart="));
    let names = listed.split_whitespace().map(Path::new).filter(sets_command).filter_map(Path::file_name);
    let masks: Vec<_> = names.map(|name| folder(component).join(name)).collect();
    blocking(move || {
        ledger::note_folders_for(&masks)?;
        ledger::update(|ledger| ledger.masks.extend(masks.clone()))?;
        let is_users = |path: &&PathBuf| disk::exists(path) && !nothing().is_at(path);
        masks.iter().filter(is_users).try_for_each(|path| kept::keep(path))?;
        disk::put(&masks.into_iter().map(|path| (path, nothing())).collect::<Vec<_>>())
    })
    .await
}

pub fn unmask(component: Component) -> Result<()> {
    let mut ledger = ledger::read()?.unwrap_or_default();
    ledger.masks.retain(|mask| mask.starts_with(folder(component)));
    remove_masks(&ledger)
}

pub fn remove_masks(ledger: &Ledger) -> Result<()> {
    let mut masks = ledger.masks.iter().filter(|mask| nothing().is_at(mask));
    masks.try_for_each(|mask| disk::remove(mask).and_then(|()| kept::give_back(mask)))
}
