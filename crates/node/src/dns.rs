//! Just enough DNS to tell whether the cluster's server knows a name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use skeg_protocol::calls;
use tokio::net::UdpSocket;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

const HEADER: usize = 12;
const ONE_TRY: Duration = Duration::from_secs(1);

pub async fn resolve(call: calls::Resolve) -> Result<()> {
    resolve_at(SocketAddr::new(call.server, 53), &call.name, call.deadline).await
}

async fn resolve_at(server: SocketAddr, name: &str, deadline: Duration) -> Result<()> {
    let query = query(name, server.ip())?;
    let mut tries = FuturesUnordered::new();
    let mut ticks = interval(crate::POLL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut expiry = std::pin::pin!(sleep(deadline));
    let mut last = "no answer".to_owned();
    loop {
        tokio::select! {
            _ = ticks.tick() => tries.push(timeout(ONE_TRY, ask(server, &query))),
            Some(outcome) = tries.next() => match outcome {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => last = format!("{error:#}"),
                Err(_) => {}
            },
            () = &mut expiry => bail!("{} did not resolve {name} within {deadline:?}: {last}", server.ip()),
        }
    }
}

/// Each try has a port of its own: connection tracking would send a repeat wherever the first one was lost.
async fn ask(server: SocketAddr, query: &[u8]) -> Result<()> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let mut answer = [0; 512];
    let length = socket.recv(&mut answer).await?;
    let header = answer[..length].get(..HEADER).filter(|header| header[..2] == query[..2]).context("not an answer")?;
    let (code, records) = (header[3] & 0xf, u16::from_be_bytes([header[6], header[7]]));
    ensure!(code == 0 && records > 0, "the answer has code {code} and {records} records");
    Ok(())
}

fn query(name: &str, server: IpAddr) -> Result<Vec<u8>> {
    // An identifier, "recursion desired", and one question.
    let mut query = vec![b's', b'k', 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.trim_end_matches('.').split('.') {
        ensure!((1..64).contains(&label.len()) && name.len() < 255, "{name:?} is not a DNS name");
        query.push(label.len() as u8);
        query.extend(label.bytes());
    }
    let kind = if server.is_ipv4() { 1 } else { 28 };
    query.extend([0, 0, kind, 0, 1]);
    Ok(query)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn lost_and_refused_queries_are_asked_again_from_other_ports() {
        let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let answering = async {
            let mut ports = Vec::new();
            for code_and_records in [None, Some((3, 0)), Some((0, 0)), Some((0, 1))] {
                let mut message = [0; 512];
                let (length, client) = server.recv_from(&mut message).await.unwrap();
                assert_eq!(&message[HEADER..length], b"\x03api\x04test\0\0\x01\0\x01");
                ports.push(client.port());
                if let Some((code, records)) = code_and_records {
                    (message[3], message[7]) = (code, records);
                    server.send_to(&message[..length], client).await.unwrap();
                }
            }
            ports
        };
        let asking = resolve_at(server.local_addr().unwrap(), "api.test.", Duration::from_secs(60));
        let (ports, outcome) = tokio::join!(answering, asking);
        outcome.unwrap();
        assert_ne!(ports[0], ports[1]);
    }

    #[test]
    fn a_name_with_an_empty_label_is_refused() {
        assert!(query("a..b", Ipv4Addr::LOCALHOST.into()).is_err());
    }
}
