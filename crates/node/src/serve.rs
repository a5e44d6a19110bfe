//! Which function answers which call.

use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use skeg_protocol::adopt::{CheckPorts, InspectKubeadm, ReadFiles, TakeOver};
use skeg_protocol::calls::*;
use skeg_protocol::certificates::{ListCertificates, TokenHolders};
use skeg_protocol::{Exchange, Router};

use crate::certificates::inventory;
use crate::lock::HostLock;
use crate::manager::Manager;
use crate::power::PendingReboot;
use crate::{
    adopt, blocking, clients, command, dns, etcd, host, images, observe, power, preflight, programs, record, reset,
    service,
};

/// What lasts as long as the connection.
#[derive(Clone, Default)]
struct Session {
    lock: Arc<HostLock>,
    reboot: PendingReboot,
}

pub async fn serve() -> Result<()> {
    let manager = Manager::of_this_host();
    let session = Session::default();
    let router = Router::new(session.clone())
        .on(move |_, Observe, _| observe::observe(manager))
        .on(|_, Examine, _| host::examine::examine())
        .on(move |_, call: Preflight, _| preflight::preflight(call, manager))
        .on_ping(|session| session.lock.touch())
        .on(async |session: Session, Lock { holder }, _| session.lock.take(&holder).await)
        .on(move |_, call: Claim, _| host::claim(call, manager))
        .on(async |_, ReadRecord, _| record::read())
        .on(|_, WriteRecord(text), _| blocking(move || record::write(&text)))
        .on(|_, call: Stage, exchange: Exchange| programs::stage(call, exchange.input))
        .on(|_, StageSelf(program), _| programs::stage_self(program))
        .on(|_, call: Download, _| programs::download(call))
        .on(|_, Prune { keep }, _| blocking(move || programs::prune(&keep)))
        .on(|_, ImportImage { digest }, exchange: Exchange| images::import(digest, exchange.input))
        .on(move |_, call: Converge, _| service::converge(call, manager))
        .on(move |_, call: Start, _| service::start(call, manager))
        .on(move |_, Stop(component), _| service::stop(component, manager))
        .on(|_, call: Http, exchange| clients::forward(call, exchange))
        .on(|_, ListCertificates, _| inventory::list())
        .on(|_, TokenHolders { key_ids }, _| blocking(move || Ok(inventory::token_holders(&key_ids))))
        .on(|_, call: Resolve, _| dns::resolve(call))
        .on(move |_, call: Logs, exchange: Exchange| async move { manager.logs(&call).map(|log| exchange.stream(log)) })
        .on(|_, call: Run, _| command::run_call(call))
        .on(move |_, SetEtcdAside, _| etcd::set_aside(manager))
        .on(async |_, SnapshotEtcd { label }, _| etcd::snapshot(&label).await)
        .on(async |_, StreamEtcd, exchange: Exchange| {
            let (size, snapshot) = etcd::stream::live().await?;
            exchange.stream(snapshot);
            Ok(size)
        })
        .on(move |_, SalvageEtcd { id }, exchange| etcd::stream::salvage(id, exchange, manager))
        .on(|_, call: SeedEtcd, exchange: Exchange| etcd::seed::make(call, exchange.input))
        .on(|_, DropSeeds, _| blocking(etcd::seed::drop_all))
        .on(move |_, Retire, _| etcd::seed::retire(manager))
        .on(|_, PlantSeed { id }, _| blocking(move || etcd::seed::plant(&id)))
        .on(move |_, call: InspectKubeadm, _| adopt::inspect::inspect(call, manager))
        .on(|_, call: ReadFiles, _| blocking(|| Ok(adopt::inspect::read_files(call))))
        .on(|_, CheckPorts(addresses), _| adopt::inspect::check_ports(addresses))
        .on(move |_, TakeOver(call), _| adopt::take_over(call, manager))
        .on(move |_, Halt, _| power::halt(manager))
        .on(move |session: Session, Reboot, _| async move { session.reboot.prepare(manager).await })
        .on(move |_, Reset { cluster_id }, _| async move { reset::reset(&cluster_id, manager).await });
    skeg_protocol::widen_pipe(std::io::stdin());
    skeg_protocol::widen_pipe(std::io::stdout());
    let serving = router.serve(unbuffered(std::io::stdin())?, unbuffered(std::io::stdout())?);
    let outcome = session.reboot.around(serving, manager).await;
    session.lock.release();
    outcome
}

/// The standard library would split the frames at newlines.
fn unbuffered(stream: impl AsFd) -> Result<tokio::fs::File> {
    Ok(std::fs::File::from(stream.as_fd().try_clone_to_owned()?).into())
}
