//! The protocol's calls, made directly to a host: under systemd, and under the supervisor.

mod firewalls;
mod host;
mod node;
mod reset;
mod services;
