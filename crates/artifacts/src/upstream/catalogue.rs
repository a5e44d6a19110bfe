//! Which versions go with each Kubernetes, and where each project publishes them.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use skeg_protocol::{CNI_PLUGINS, ProgramName};
use skeg_spec::{Arch, Version};

use crate::job::{CONTAINERD_EXECUTABLES, ETCD_EXECUTABLES, Item, Wants, kubernetes_programs};

pub const REGISTRY: &str = "registry.k8s.io";

const fn v(major: u32, minor: u32, patch: u32) -> Version {
    Version::new(major, minor, patch)
}

const COLUMNS: [Item; 6] = [
    Item::Program(ProgramName::Etcd),
    Item::Program(ProgramName::Containerd),
    Item::Program(ProgramName::Runc),
    Item::Program(ProgramName::CniPlugins),
    Item::Coredns,
    Item::Sandbox,
];

/// Each row holds from its minor on. CoreDNS and the sandbox are kubeadm's.
///
/// etcd may go to 3.6 only from 3.5.26 or later. containerd steps from one long-term line to the next.
const ROWS: [(u32, [Version; 6]); 5] = [
    (31, [v(3, 5, 33), v(1, 7, 34), v(1, 3, 6), v(1, 9, 1), v(1, 11, 3), v(3, 10, 0)]),
    (33, [v(3, 5, 33), v(1, 7, 34), v(1, 3, 6), v(1, 9, 1), v(1, 12, 0), v(3, 10, 0)]),
    (34, [v(3, 5, 33), v(1, 7, 34), v(1, 3, 6), v(1, 9, 1), v(1, 12, 1), v(3, 10, 1)]),
    (35, [v(3, 6, 14), v(2, 3, 4), v(1, 4, 3), v(1, 9, 1), v(1, 13, 1), v(3, 10, 1)]),
    (36, [v(3, 6, 14), v(2, 3, 4), v(1, 4, 3), v(1, 9, 1), v(1, 14, 2), v(3, 10, 2)]),
];

pub fn wants(kubernetes: Version) -> Wants {
    let (_, versions) = ROWS.iter().rfind(|(minor, _)| *minor <= kubernetes.minor).unwrap_or(&ROWS[0]);
    kubernetes_programs(kubernetes).into_iter().chain(COLUMNS.into_iter().zip(*versions)).collect()
}

/// As [`wants`], but a program of an older line than its floor comes from the first row that has caught up.
pub fn wants_above(kubernetes: Version, floors: &BTreeMap<ProgramName, Version>) -> Wants {
    let mut wants = wants(kubernetes);
    for (column, item) in COLUMNS.into_iter().enumerate() {
        let floor = if let Item::Program(name) = item { floors.get(&name) } else { None };
        let line = floor.map_or(Version::default(), |floor| Version { patch: 0, ..*floor });
        let later = ROWS.iter().map(|(_, versions)| versions[column]).find(|version| *version >= line);
        wants.extend(later.filter(|_| wants[&item] < line).map(|version| (item, version)));
    }
    wants
}

/// A release file. Addresses are written as `HOST/PATH`.
pub struct Published {
    pub file: String,
    pub checksums: String,
    pub contents: Contents,
}

pub enum Contents {
    Executable(ProgramName),
    /// A tar archive in gzip, with the executables in its folder `inside`.
    Archive {
        inside: String,
        executables: &'static [&'static str],
    },
}

pub fn published(name: ProgramName, version: Version, arch: Arch) -> Result<Published> {
    let github = |project, file: &str| format!("github.com/{project}/releases/download/v{version}/{file}");
    let archive = |inside: &str, executables| Contents::Archive { inside: inside.into(), executables };
    let with_suffix =
        |file: String, suffix, contents| Published { checksums: format!("{file}.{suffix}"), file, contents };
    Ok(match name {
        ProgramName::Etcd => {
            let stem = format!("etcd-v{version}-linux-{arch}");
            let [file, checksums] = [&format!("{stem}.tar.gz"), "SHA256SUMS"].map(|file| github("etcd-io/etcd", file));
            Published { file, checksums, contents: archive(&stem, &ETCD_EXECUTABLES) }
        }
        ProgramName::Containerd => {
            let file = github("containerd/containerd", &format!("containerd-static-{version}-linux-{arch}.tar.gz"));
            with_suffix(file, "sha256sum", archive("bin", &CONTAINERD_EXECUTABLES))
        }
        ProgramName::Runc => {
            let [file, checksums] =
                [&format!("runc.{arch}"), "runc.sha256sum"].map(|file| github("opencontainers/runc", file));
            Published { file, checksums, contents: Contents::Executable(name) }
        }
        ProgramName::CniPlugins => {
            let file = github("containernetworking/plugins", &format!("cni-plugins-linux-{arch}-v{version}.tgz"));
            with_suffix(file, "sha256", archive("", &CNI_PLUGINS))
        }
        ProgramName::Skeg | ProgramName::Nft => bail!("{name} does not come from upstream"),
        _ => {
            let file = format!("dl.k8s.io/release/v{version}/bin/linux/{arch}/{name}");
            with_suffix(file, "sha256", Contents::Executable(name))
        }
    })
}

/// The file that names the newest release of a minor, or of all.
pub fn stable_file(minor: Option<u32>) -> String {
    format!("dl.k8s.io/release/stable{}.txt", minor.map(|minor| format!("-1.{minor}")).unwrap_or_default())
}

/// The repository and tag of an image.
pub fn image(item: Item, version: Version) -> (&'static str, String) {
    match item {
        Item::Coredns => ("coredns/coredns", format!("v{version}")),
        _ if version.patch == 0 => ("pause", format!("{}.{}", version.major, version.minor)),
        _ => ("pause", version.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_upgrade_lowers_nothing_and_keeps_to_the_path_of_etcd() {
        for pair in ROWS.windows(2) {
            let (old, new) = (pair[0].1, pair[1].1);
            assert!(old.iter().zip(&new).all(|(old, new)| old <= new), "{old:?} to {new:?}");
            assert!(old[0] >= v(3, 5, 26) && new[0].minor <= old[0].minor + 1, "{old:?} to {new:?}");
        }
    }

    #[test]
    fn a_floor_raises_only_its_own_program_and_only_to_another_line() {
        let floors = BTreeMap::from([(ProgramName::Etcd, v(3, 6, 5)), (ProgramName::Containerd, v(1, 7, 99))]);
        let mut expected = wants(v(1, 34, 3));
        expected.insert(Item::Program(ProgramName::Etcd), v(3, 6, 14));
        assert_eq!(wants_above(v(1, 34, 3), &floors), expected);
        assert_eq!(wants_above(v(1, 35, 0), &floors), wants(v(1, 35, 0)));
    }

    #[test]
    fn a_minor_beyond_the_table_uses_its_last_row() {
        let wants = wants(v(1, 99, 0));
        assert_eq!(COLUMNS.map(|item| wants[&item]), ROWS[ROWS.len() - 1].1);
        assert_eq!(wants[&Item::Program(ProgramName::Kubelet)], v(1, 99, 0));
    }

    #[test]
    fn addresses_are_those_that_the_projects_publish() {
        let addresses = |name, version| {
            let Published { file, checksums, .. } = published(name, version, Arch::Arm64).unwrap();
            let (folder, file) = file.rsplit_once('/').unwrap();
            format!("{folder} {file} {}", checksums.strip_prefix(folder).unwrap())
        };
        assert_eq!(
            [
                addresses(ProgramName::Kubelet, v(1, 34, 3)),
                addresses(ProgramName::Etcd, v(3, 6, 5)),
                addresses(ProgramName::Runc, v(1, 3, 6)),
                addresses(ProgramName::Containerd, v(2, 3, 4)),
                addresses(ProgramName::CniPlugins, v(1, 9, 1)),
            ],
            [
                "dl.k8s.io/release/v1.34.3/bin/linux/arm64 kubelet /kubelet.sha256",
                "github.com/etcd-io/etcd/releases/download/v3.6.5 etcd-v3.6.5-linux-arm64.tar.gz /SHA256SUMS",
                "github.com/opencontainers/runc/releases/download/v1.3.6 runc.arm64 /runc.sha256sum",
                "github.com/containerd/containerd/releases/download/v2.3.4 containerd-static-2.3.4-linux-arm64.tar.gz \
                 /containerd-static-2.3.4-linux-arm64.tar.gz.sha256sum",
                "github.com/containernetworking/plugins/releases/download/v1.9.1 cni-plugins-linux-arm64-v1.9.1.tgz \
                 /cni-plugins-linux-arm64-v1.9.1.tgz.sha256",
            ]
        );
        assert_eq!(image(Item::Sandbox, v(3, 10, 0)), ("pause", "3.10".into()));
    }
}
