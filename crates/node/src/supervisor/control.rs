//! The supervisor's control socket, which speaks the same framing as the node itself.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use skeg_protocol::Connection;
use skeg_spec::Component;
use tokio::io::BufReader;
use tokio::net::UnixStream;

use crate::layout::SUPERVISOR_SOCKET;
use crate::manager::Status;
use crate::{disk, eventually};

/// A caller can be in the node before its supervisor is.
const BOOT_DEADLINE: Duration = Duration::from_secs(10);

skeg_protocol::calls!(Report -> BTreeMap<Component, Status>, Direct -> ());

#[derive(Serialize, Deserialize)]
pub struct Report;

#[derive(Serialize, Deserialize)]
pub struct Direct {
    pub order: Order,
    pub component: Component,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Start,
    Restart,
    Stop,
}

pub async fn connect() -> Result<Connection> {
    eventually(BOOT_DEADLINE, || async { disk::exists(SUPERVISOR_SOCKET) }).await;
    let stream = UnixStream::connect(SUPERVISOR_SOCKET).await;
    let (input, output) = stream.context("neither systemd nor skeg's supervisor runs here")?.into_split();
    Connection::open(BufReader::new(input), output, ()).await
}
