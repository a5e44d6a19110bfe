//! Figures for Prometheus, in its text format.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::resource::{Key, Reason};

const LONGEST_REQUEST: u64 = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Metrics(Mutex<Figures>);

#[derive(Default)]
struct Figures {
    leads: bool,
    clusters: BTreeMap<Key, Reason>,
    done: u64,
    failed: u64,
    spent: Duration,
}

impl Metrics {
    pub fn lead(&self) {
        self.0.lock().unwrap().leads = true;
    }

    /// `None` for a resource that is gone.
    pub fn note(&self, key: &Key, reason: Option<Reason>) {
        let clusters = &mut self.0.lock().unwrap().clusters;
        match reason {
            Some(reason) => clusters.insert(key.clone(), reason),
            None => clusters.remove(key),
        };
    }

    pub fn count(&self, succeeded: bool, spent: Duration) {
        let figures = &mut *self.0.lock().unwrap();
        *(if succeeded { &mut figures.done } else { &mut figures.failed }) += 1;
        figures.spent += spent;
    }

    fn text(&self) -> String {
        let Figures { leads, clusters, done, failed, spent } = &*self.0.lock().unwrap();
        let state = |(Key { namespace, name }, reason): (&Key, &Reason)| {
            format!("skeg_cluster_state{{namespace=\"{namespace}\",name=\"{name}\",state=\"{reason:?}\"}} 1\n")
        };
        format!(
            "# TYPE skeg_leader gauge\nskeg_leader {}\n\
             # TYPE skeg_reconciles_total counter\n\
             skeg_reconciles_total{{result=\"done\"}} {done}\nskeg_reconciles_total{{result=\"failed\"}} {failed}\n\
             # TYPE skeg_reconcile_seconds_total counter\nskeg_reconcile_seconds_total {}\n\
             # TYPE skeg_cluster_state gauge\n{}",
            u8::from(*leads),
            spent.as_secs_f64(),
            clusters.iter().map(state).collect::<String>(),
        )
    }

    /// Gives the figures to every request, in the background.
    pub async fn listen(self: Arc<Self>, address: SocketAddr) -> Result<()> {
        let listener = TcpListener::bind(address).await?;
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(tokio::time::timeout(PATIENCE, self.clone().answer(stream)))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(())
    }

    async fn answer(self: Arc<Self>, mut stream: TcpStream) -> Result<()> {
        let mut request = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
        while request.next_line().await?.is_some_and(|line| !line.is_empty()) {}
        let text = self.text();
        let head = "HTTP/1.1 200 OK\r\ncontent-type: text/plain; version=0.0.4\r\nconnection: close\r\ncontent-length:";
        Ok(stream.write_all(format!("{head} {}\r\n\r\n{text}", text.len()).as_bytes()).await?)
    }
}
