//! One cgroup, in every hierarchy that the machine has.

mod placement;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::{command, files, wait};

pub const MOUNT_POINT: &str = "/sys/fs/cgroup";
/// Where a node's own processes go, since under cgroup v2 a group with children can hold none.
const LEAF: &str = "init";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cgroup {
    pub hierarchies: Vec<Hierarchy>,
    /// The systemd unit that makes and removes the group, if one does.
    scope: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hierarchy {
    /// As in `/proc/self/cgroup`: `cpu,cpuacct`, `name=systemd`, or nothing for v2.
    pub controllers: String,
    pub mount_point: PathBuf,
    folder: PathBuf,
}

impl Hierarchy {
    pub fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    fn has(&self, controller: &str) -> bool {
        self.controllers.split(',').any(|name| name == controller)
    }
}

impl Cgroup {
    pub fn child(&self, name: &str) -> Self {
        let below = |hierarchy: &Hierarchy| Hierarchy { folder: hierarchy.folder.join(name), ..hierarchy.clone() };
        Self { hierarchies: self.hierarchies.iter().map(below).collect(), scope: None }
    }

    /// The only hierarchy, on a machine with nothing but cgroup v2.
    pub fn pure_v2(&self) -> Option<&Hierarchy> {
        self.hierarchies.first().filter(|only| only.is_v2() && self.hierarchies.len() == 1)
    }

    /// Where processes go that belong to the node in this group.
    pub fn leaf(&self) -> Self {
        if self.pure_v2().is_some() { self.child(LEAF) } else { self.clone() }
    }

    /// Makes the group, and returns a command for `program` that will be able to join its children.
    /// A scope is made by that command.
    pub fn open_with(&self, program: &Path) -> Result<std::process::Command> {
        match &self.scope {
            Some(scope) if !self.exists() => {
                let mut command = std::process::Command::new("systemd-run");
                command.args(["--scope", "--quiet", "--collect", "--slice", placement::SLICE, "--unit", scope]);
                command.args(["--description=skeg local cluster", "--property=Delegate=yes"]);
                command.args(["--property=TasksMax=infinity", "--"]).arg(program);
                return Ok(command);
            }
            Some(_) => {}
            None => self.make()?,
        }
        Ok(std::process::Command::new(program))
    }

    fn exists(&self) -> bool {
        self.hierarchies.iter().any(|hierarchy| hierarchy.folder.exists())
    }

    pub fn make(&self) -> Result<()> {
        for hierarchy in &self.hierarchies {
            let folder = &hierarchy.folder;
            match fs::create_dir(folder) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    return Err(error).with_context(|| format!("cannot make the cgroup {}", folder.display()));
                }
                _ => {}
            }
            // A new v1 cpuset has no processors, and so admits no process.
            for setting in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| hierarchy.has("cpuset")) {
                files::write(folder.join(setting), files::read(folder.with_file_name(setting))?)?;
            }
        }
        Ok(())
    }

    /// Hands all controllers on to the group's children. It must hold no process itself.
    pub fn delegate(&self) -> Result<()> {
        self.pure_v2().map_or(Ok(()), |hierarchy| delegate(&hierarchy.folder))
    }

    /// Moves the calling process, which must have a single thread.
    pub fn join(&self) -> Result<()> {
        // Moving one's own thread spares the kernel a global lock, but only v1 allows it.
        let list = |hierarchy: &Hierarchy| if hierarchy.is_v2() { "cgroup.procs" } else { "tasks" };
        self.hierarchies.iter().try_for_each(|hierarchy| files::write(hierarchy.folder.join(list(hierarchy)), "0"))
    }

    /// The processes in the group and below it.
    pub fn processes(&self) -> Result<Vec<String>> {
        let Some(hierarchy) = self.hierarchies.first() else { return Ok(Vec::new()) };
        let lists = tree(&hierarchy.folder)?.into_iter().flat_map(|group| files::read(group.join("cgroup.procs")));
        Ok(lists.flat_map(|list| list.lines().map(String::from).collect::<Vec<_>>()).collect())
    }

    /// Under v1 a frozen process does not die, and a runtime may be killed while it has a container frozen.
    pub fn thaw(&self) -> Result<()> {
        for hierarchy in self.hierarchies.iter().filter(|hierarchy| hierarchy.has("freezer")) {
            for group in tree(&hierarchy.folder)? {
                // The group may have gone meanwhile.
                _ = fs::write(group.join("freezer.state"), "THAWED");
            }
        }
        Ok(())
    }

    /// Removes the group with all below it, once their dying processes have left.
    pub fn remove(&self) -> Result<()> {
        if let Some(scope) = self.scope.as_ref().filter(|_| self.exists()) {
            // systemd collects an empty scope by itself, and may just have done so.
            let stopped = command::run("systemctl", &["stop", scope], "");
            if self.exists() {
                stopped?;
            }
        }
        self.hierarchies.iter().try_for_each(|Hierarchy { folder, .. }| {
            wait::until(&format!("the cgroup {} to empty", folder.display()), wait::PATIENCE, || try_remove(folder))
        })
    }
}

fn delegate(group: &Path) -> Result<()> {
    let available = files::read(group.join("cgroup.controllers"))?;
    let all: Vec<_> = available.split_whitespace().map(|controller| format!("+{controller}")).collect();
    files::write(group.join("cgroup.subtree_control"), all.join(" "))
}

fn try_remove(group: &Path) -> Result<bool> {
    for group in tree(group)?.iter().rev() {
        match files::optional(fs::remove_dir(group)) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => return Ok(false),
            Err(error) => bail!("cannot remove the cgroup {}: {error}", group.display()),
            Ok(_) => {}
        }
    }
    Ok(true)
}

/// A group and all below it, parents first.
fn tree(group: &Path) -> Result<Vec<PathBuf>> {
    let Some(entries) = files::optional(fs::read_dir(group))? else { return Ok(Vec::new()) };
    let mut groups = vec![group.to_owned()];
    for entry in entries.map_while(Result::ok).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        groups.extend(tree(&entry.path())?);
    }
    Ok(groups)
}
