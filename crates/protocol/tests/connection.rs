//! A caller and a router over in-memory pipes.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use skeg_protocol::{Body, Connection, Disconnected, Exchange, GREETING, Router, calls, sha256};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, duplex};
use tokio::sync::{Barrier, Mutex, Notify};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;

const PIPE: usize = 64 << 10;
const PARTY: usize = 100;
const TOO_LARGE: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
struct Echo(String);
/// Answers once `PARTY` of them have arrived.
#[derive(Serialize, Deserialize)]
struct Meet(usize);
#[derive(Serialize, Deserialize)]
struct Digest;
#[derive(Serialize, Deserialize)]
enum Download {
    Whole(usize),
    Cut,
    Endless,
}
#[derive(Serialize, Deserialize)]
enum Misbehave {
    Fail,
    Panic,
    AnswerTooMuch,
    /// Holds `Node::busy` for ever.
    Hang,
}
#[derive(Serialize, Deserialize)]
struct Unknown;
calls!(Echo -> String, Meet -> usize, Digest -> String, Download -> (), Misbehave -> String, Unknown -> ());

struct Node {
    party: Barrier,
    busy: Arc<Mutex<()>>,
    started: Notify,
    streamed: AtomicUsize,
}

async fn digest(_: Arc<Node>, _: Digest, mut exchange: Exchange) -> Result<String> {
    let mut bytes = Vec::new();
    exchange.input.read_to_end(&mut bytes).await?;
    Ok(sha256(bytes))
}

async fn download(node: Arc<Node>, call: Download, exchange: Exchange) -> Result<()> {
    match call {
        Download::Whole(size) => exchange.stream(io::Cursor::new(pattern(size))),
        Download::Cut => exchange.stream(cut()),
        Download::Endless => {
            let busy = node.busy.clone().lock_owned().await;
            exchange.stream(StreamReader::new(futures::stream::repeat_with(move || {
                let _busy = &busy;
                node.streamed.fetch_add(PIPE, Ordering::Relaxed);
                io::Result::Ok(Bytes::from_static(&[0; PIPE]))
            })));
        }
    }
    Ok(())
}

async fn misbehave(node: Arc<Node>, call: Misbehave, _: Exchange) -> Result<String> {
    match call {
        Misbehave::Fail => Err(anyhow!("disk full")).context("cannot write a file"),
        Misbehave::Panic => panic!("a bug"),
        Misbehave::AnswerTooMuch => Ok("a".repeat(TOO_LARGE)),
        Misbehave::Hang => {
            let _busy = node.busy.lock().await;
            node.started.notify_one();
            std::future::pending().await
        }
    }
}

fn router() -> (Router<Arc<Node>>, Arc<Node>) {
    let (busy, started, streamed) = Default::default();
    let node = Arc::new(Node { party: Barrier::new(PARTY), busy, started, streamed });
    let router = Router::new(node.clone())
        .on(|_, Echo(text), _| async { Ok(text) })
        .on(|node, Meet(number), _| async move { Ok((node.party.wait().await, number).1) })
        .on(digest)
        .on(download)
        .on(misbehave);
    (router, node)
}

async fn connect_after(noise: &[u8]) -> (Connection, Arc<Node>, JoinHandle<Result<()>>) {
    let ((input, mut answers), (calls, output), (router, node)) = (duplex(PIPE), duplex(PIPE), router());
    answers.write_all(noise).await.unwrap();
    let server = tokio::spawn(router.serve(calls, answers));
    (Connection::open(BufReader::new(input), output, ()).await.unwrap(), node, server)
}

async fn connect() -> (Connection, Arc<Node>, JoinHandle<Result<()>>) {
    connect_after(b"").await
}

/// Its period divides no chunk size, so a chunk out of place shows.
fn pattern(size: usize) -> Vec<u8> {
    (0..251).collect::<Vec<u8>>().repeat(size / 251 + 1)[..size].into()
}

fn cut() -> impl AsyncRead + Send {
    StreamReader::new(futures::stream::iter([Ok(&b"half"[..]), Err(io::Error::other("bad sector"))]))
}

fn stalled() -> impl AsyncRead + Send + Unpin {
    StreamReader::new(futures::stream::iter([io::Result::Ok(&b"half"[..])]).chain(futures::stream::pending()))
}

async fn drain(body: &mut Body) -> io::Result<u64> {
    tokio::io::copy(body, &mut tokio::io::sink()).await
}

async fn assert_usable(connection: &Connection) {
    assert_eq!(connection.call(Echo("a\n\"b\"".into())).await.unwrap(), "a\n\"b\"");
}

async fn hang(connection: &Connection, node: &Node) -> JoinHandle<Result<String>> {
    let connection = connection.clone();
    let call = tokio::spawn(async move { connection.call(Misbehave::Hang).await });
    node.started.notified().await;
    call
}

fn story(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async { timeout(Duration::from_secs(60), test).await.expect("the test hangs") });
}

#[test]
fn calls_run_side_by_side_and_each_gets_its_own_answer() {
    story(async {
        let (connection, ..) = connect().await;
        let answers = futures::future::try_join_all((0..PARTY).map(|number| connection.call(Meet(number)))).await;
        assert_eq!(answers.unwrap(), Vec::from_iter(0..PARTY));
    });
}

#[test]
fn bodies_of_every_size_cross_in_both_directions_at_once() {
    story(async {
        let (connection, ..) = connect().await;
        let there_and_back = async |size| {
            let ((), body) = connection.download(Download::Whole(size)).await.unwrap();
            assert_eq!(connection.upload(Digest, body).await.unwrap(), sha256(pattern(size)));
        };
        futures::future::join_all([0, 1, 256 << 10, (256 << 10) + 1, TOO_LARGE + 1].map(there_and_back)).await;
    });
}

#[test]
fn a_body_that_nobody_reads_fills_no_memory_and_ends_when_dropped() {
    story(async {
        let (connection, node, _) = connect().await;
        let ((), body) = connection.download(Download::Endless).await.unwrap();
        let mut streamed = 0;
        while streamed == 0 || streamed != node.streamed.load(Ordering::Relaxed) {
            streamed = node.streamed.load(Ordering::Relaxed);
            assert!(streamed < 4 << 20);
            sleep(Duration::from_millis(20)).await;
        }
        drop(body);
        drop(node.busy.lock().await);
        assert_usable(&connection).await;
    });
}

#[test]
fn a_cut_body_is_an_error_however_often_it_is_read() {
    story(async {
        let (connection, ..) = connect().await;
        assert_eq!(connection.upload(Digest, cut()).await.unwrap_err().to_string(), "bad sector");
        let ((), mut body) = connection.download(Download::Cut).await.unwrap();
        for _ in 0..3 {
            assert_eq!(drain(&mut body).await.unwrap_err().to_string(), "bad sector");
        }
        assert_usable(&connection).await;
    });
}

#[test]
fn a_call_that_goes_wrong_fails_alone() {
    story(async {
        let (connection, ..) = connect().await;
        for (result, expected) in [
            (connection.call(Misbehave::Fail).await, "cannot write a file: disk full"),
            (connection.upload(Misbehave::Fail, tokio::io::repeat(0)).await, "disk full"),
            (connection.call(Misbehave::Panic).await, "panicked"),
            (connection.call(Unknown).await.map(|()| String::new()), "does not know the call Unknown"),
            (connection.call(Echo("a".repeat(TOO_LARGE))).await, "larger than 64 MiB"),
            (connection.call(Misbehave::AnswerTooMuch).await, "larger than 64 MiB"),
        ] {
            let message = format!("{:#}", result.unwrap_err());
            assert!(message.contains(expected), "{message}");
        }
        assert_usable(&connection).await;
    });
}

#[test]
fn dropping_a_call_stops_its_handler() {
    story(async {
        let (connection, node, _) = connect().await;
        hang(&connection, &node).await.abort();
        drop(node.busy.lock().await);
        assert_usable(&connection).await;
    });
}

#[test]
fn a_lost_connection_fails_everything_in_flight_and_after() {
    story(async {
        let (connection, node, server) = connect().await;
        let ((), mut body) = connection.download(Download::Endless).await.unwrap();
        let lose = async {
            body.read_exact(&mut vec![0; 1 << 20]).await.unwrap();
            server.abort();
            drain(&mut body).await
        };
        let (call, upload, download) =
            tokio::join!(connection.call(Meet(0)), connection.upload(Digest, stalled()), lose);
        assert!(call.unwrap_err().is::<Disconnected>() && upload.unwrap_err().is::<Disconnected>());
        assert_eq!(download.unwrap_err().to_string(), Disconnected.to_string());
        assert!(!connection.is_open());
        assert!(connection.call(Meet(0)).await.unwrap_err().is::<Disconnected>());
        drop(node.busy.lock().await);
    });
}

#[test]
fn losing_either_direction_alone_is_a_lost_connection() {
    story(async {
        for keep_answers in [true, false] {
            let ((input, mut answers), (calls, output)) = (duplex(PIPE), duplex(1));
            answers.write_all(format!("{GREETING}\n").as_bytes()).await.unwrap();
            let connection = Connection::open(BufReader::new(input), output, ()).await.unwrap();
            let (_kept, lost) = if keep_answers { (answers, calls) } else { (calls, answers) };
            let calls = futures::future::join_all((0..10).map(|_| connection.call(Echo("a".repeat(PIPE)))));
            let (results, ()) = tokio::join!(calls, async { drop(lost) });
            assert!(results.into_iter().all(|result| result.unwrap_err().is::<Disconnected>()));
        }
    });
}

#[test]
fn an_idle_caller_keeps_talking() {
    story(async {
        let (mut calls, output) = duplex(PIPE);
        let input = io::Cursor::new(format!("{GREETING}\n")).chain(stalled());
        let _connection = Connection::open(BufReader::new(input), output, ()).await.unwrap();
        let mut frames = [[0; 9]; 2];
        calls.read_exact(frames.as_flattened_mut()).await.unwrap();
        assert_eq!(frames, [[0, 0, 0, 0, 6, 0, 0, 0, 0]; 2]);
    });
}

#[test]
fn the_node_stops_with_the_last_clone() {
    story(async {
        let (connection, _, server) = connect().await;
        drop(connection.clone());
        assert_usable(&connection).await;
        drop(connection);
        server.await.unwrap().unwrap();
    });
}

#[test]
fn the_node_drops_its_handlers_when_the_caller_falls_silent() {
    story(async {
        let ((mut calls, input), (router, node)) = (duplex(PIPE), router());
        let request = b"Misbehave\n\"Hang\"";
        calls.write_all(&[&[0, 0, 0, 1, 0, 0, 0, 0, request.len() as u8], &request[..]].concat()).await.unwrap();
        let serving = router.longest_silence(Duration::from_millis(50)).serve(input, tokio::io::sink());
        let (served, ()) = tokio::join!(serving, node.started.notified());
        served.unwrap();
        drop(node.busy.lock().await);
    });
}

#[test]
fn noise_before_the_greeting_is_skipped() {
    story(async {
        assert_usable(&connect_after(b"Welcome\r\n\xff\xfe\n\n\x1b[0mno newline").await.0).await;
    });
}

#[test]
fn a_wrong_missing_or_buried_greeting_is_an_error() {
    story(async {
        let refusal = async |input: Pin<Box<dyn AsyncRead + Send>>| {
            Connection::open(BufReader::new(input), tokio::io::sink(), ()).await.err().unwrap()
        };
        for newer in [&b"skeg-node-protocol 11\n"[..], b"no newline skeg-node-protocol 11\r\n"] {
            let message = refusal(Box::pin(newer.chain(stalled()))).await.to_string();
            assert!(message.contains("speaks `skeg-node-protocol 11`"), "{message}");
        }
        assert!(refusal(Box::pin(&b"command not found\n"[..])).await.is::<Disconnected>());
        assert!(refusal(Box::pin(tokio::io::repeat(b'a'))).await.to_string().contains("no greeting"));
    });
}
