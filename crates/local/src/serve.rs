//! The root helper: answers the provider's calls for one cluster, until the provider goes.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use skeg_protocol::{Call, Router};
use skeg_providers::local::calls::{Connect, Destroy, List, Prune, Release, Stage, Start, Stop};
use tokio::signal::unix::{SignalKind, signal};

use crate::cluster::Cluster;
use crate::{daemon, sys};

type Calls = Router<Arc<Cluster>>;

pub fn serve(cluster: Cluster) -> Result<()> {
    sys::close_inherited_on_exec()?;
    rustix::process::umask(0o022.into());
    let calls = Router::new(Arc::new(cluster));
    let calls = on(calls, |cluster, List| cluster.list());
    let calls = on(calls, |cluster, call: Start| cluster.start(&call));
    let calls = on(calls, |cluster, Stop(name)| cluster.machine(&name)?.stop());
    let calls = on(calls, |cluster, Destroy(name)| cluster.machine(&name)?.destroy());
    let calls = on(calls, |cluster, Release| cluster.release());
    let calls = on(calls, connect);
    let calls = on(calls, |cluster, call: Stage| cluster.programs.stage(&call).map(drop));
    let calls = on(calls, |cluster, Prune { keep }| cluster.programs.prune(cluster, &keep));
    let runtime = crate::runtime()?;
    let served = runtime.block_on(async {
        // Ctrl-C reaches the helper too, but skeg may need it to wind down.
        let _interrupts = signal(SignalKind::interrupt())?;
        calls.serve(tokio::io::stdin(), tokio::io::stdout()).await
    });
    runtime.shutdown_background();
    served
}

fn on<C: Call>(calls: Calls, handler: fn(&Cluster, C) -> Result<C::Reply>) -> Calls {
    calls.on(move |cluster, call, _| async move {
        tokio::task::spawn_blocking(move || cluster.check_visible().and_then(|()| handler(&cluster, call))).await?
    })
}

fn connect(cluster: &Cluster, Connect { name, socket }: Connect) -> Result<()> {
    cluster.machine(&name)?.way_in()?;
    let stream = UnixStream::connect(&socket).with_context(|| format!("cannot connect to {}", socket.display()))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0("skeg").args(["machines", "connect", &serde_json::to_string(&cluster.site)?, &name]).process_group(0);
    daemon::reap(command.stdin(OwnedFd::from(stream.try_clone()?)).stdout(OwnedFd::from(stream)).spawn()?);
    Ok(())
}
