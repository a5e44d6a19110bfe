//! The paths that only the node itself knows. The shared ones are in [`skeg_protocol::paths`].

use std::path::PathBuf;

use skeg_spec::Component;

pub const SEARCH_PATH: &str = "/opt/skeg/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const SKEG: &str = "/opt/skeg/bin/skeg";
pub const SETTINGS: &str = "/etc/skeg";
pub const BOOT_LINKS: &str = "/etc/systemd/system/multi-user.target.wants";
pub const STATE: &str = "/var/lib/skeg";

/// How the host was before skeg changed it.
pub const LEDGER: &str = "/etc/skeg/host.json";
/// The user's files that skeg replaced, each under its own path.
pub const KEPT: &str = "/var/lib/skeg/kept";
/// An entry for each imported archive. They vanish with the images.
pub const IMAGE_MARKS: &str = "/var/lib/containerd/skeg-images";

pub const RUNTIME: &str = "/run/skeg";
pub const LOCK: &str = "/run/skeg/node.lock";
pub const SUPERVISOR_SOCKET: &str = "/run/skeg/supervisor.sock";
pub const LOGS: &str = "/var/log/skeg";

/// The last settled form of a service, while another is being tried.
pub fn fallback(component: Component) -> PathBuf {
    format!("/etc/skeg/fallback/{component}.json").into()
}

/// The variables of a service's first start. No reboot keeps them.
pub fn first_start(component: Component) -> PathBuf {
    format!("{RUNTIME}/{component}.first-start").into()
}

/// Exists from the removal of a service's unit until the next boot.
pub fn removed(component: Component) -> PathBuf {
    format!("{RUNTIME}/{component}.removed").into()
}

/// Exists while the supervisor must not start the service at boot.
pub fn halted(component: Component) -> PathBuf {
    format!("/etc/skeg/halted/{component}").into()
}

/// Where the supervisor sends a service's output.
pub fn log(component: Component) -> PathBuf {
    format!("{LOGS}/{component}.log").into()
}
