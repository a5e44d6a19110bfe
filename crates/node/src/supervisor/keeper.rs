//! The task that keeps one service running or stopped.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use skeg_spec::Component;
use tokio::sync::watch;

use super::children::{Child, Children};
use super::control::Order;
use super::log;
use crate::disk;
use crate::layout::{self, SEARCH_PATH};
use crate::manager::{Environment, Status};
use crate::service::{prepare, store};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A process that ran this long was not in a crash loop.
const STEADY: Duration = Duration::from_secs(10);

/// The latest order. Each one that changes anything has a higher serial.
#[derive(Clone, Copy, Default)]
struct Wish {
    run: bool,
    serial: u64,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// The serial of the last wish that was carried out.
    serial: u64,
    status: Status,
}

pub struct Keeper {
    wish: watch::Sender<Wish>,
    progress: watch::Receiver<Progress>,
}

impl Keeper {
    pub fn spawn(component: Component, children: Children) -> Self {
        let (wish, wishes) = watch::channel(Wish::default());
        let (reports, progress) = watch::channel(Progress::default());
        tokio::spawn(Task { component, children, reports, child: None }.obey(wishes));
        Self { wish, progress }
    }

    pub fn status(&self) -> Status {
        self.progress.borrow().status
    }

    /// Answers the serial to wait for.
    pub fn tell(&self, order: Order) -> u64 {
        self.wish.send_if_modified(|wish| {
            let changes = order != Order::Start || !wish.run || self.status().process_id.is_none();
            *wish = Wish { run: order != Order::Stop, serial: wish.serial + u64::from(changes) };
            changes
        });
        self.wish.borrow().serial
    }

    pub async fn carry_out(&self, order: Order) {
        let serial = self.tell(order);
        _ = self.progress.clone().wait_for(|progress| progress.serial >= serial).await;
    }
}

struct Task {
    component: Component,
    children: Children,
    reports: watch::Sender<Progress>,
    child: Option<Child>,
}

impl Task {
    async fn obey(mut self, mut wishes: watch::Receiver<Wish>) {
        loop {
            let wish = *wishes.borrow_and_update();
            let serve = async {
                if wish.run {
                    self.keep_running(wish.serial).await;
                }
                self.reports.send_replace(Progress { serial: wish.serial, status: Status::default() });
                std::future::pending().await
            };
            tokio::select! {
                changed = wishes.changed() => if changed.is_err() { return },
                () = serve => {}
            }
            if let Some(child) = self.child.take() {
                child.stop().await;
                log::note(self.component, "stopped");
                self.reports.send_modify(|progress| progress.status = Status::default());
            }
        }
    }

    async fn keep_running(&mut self, serial: u64) {
        let mut pause = FIRST_PAUSE;
        for restarts in 0.. {
            let launched = self.launch().await;
            self.child = launched.inspect_err(|error| log::note(self.component, &format!("{error:#}"))).ok();
            let status = Status { process_id: self.child.as_ref().map(Child::id), restarts };
            self.reports.send_replace(Progress { serial, status });
            let began = Instant::now();
            if let Some(child) = &mut self.child {
                log::note(self.component, &format!("ended ({})", child.ended().await));
            }
            self.child = None;
            self.reports.send_modify(|progress| progress.status.process_id = None);
            if began.elapsed() > STEADY {
                pause = FIRST_PAUSE;
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn launch(&self) -> Result<Child> {
        let service = store::require(self.component)?.service;
        if let Err(error) = prepare::before_start(&service).await {
            log::note(self.component, &format!("{error:#}"));
        }
        let first_start: Environment = disk::read_json(layout::first_start(self.component))?.unwrap_or_default();
        let (program, arguments) = service.command.split_first().context("the command is empty")?;
        let log = log::open(self.component)?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("PATH", SEARCH_PATH).envs(&service.env).envs(first_start);
        command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        self.children.spawn(&mut command).with_context(|| format!("cannot run {program}"))
    }
}
