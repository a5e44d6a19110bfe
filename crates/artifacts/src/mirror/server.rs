//! Serves a folder over HTTP, and misbehaves on request. It answers as a proxy too.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Hangs up halfway through the file.
    Cut,
    Status(u16),
}

#[derive(Default)]
struct State {
    requests: Vec<String>,
    faults: VecDeque<(String, Fault)>,
    stopped: bool,
}

/// Runs on threads of its own until dropped.
pub struct Server {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn start(root: PathBuf, address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let server = Self { address: listener.local_addr()?, state: Arc::default() };
        let state = server.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !lock(&state).stopped) {
                let (root, state) = (root.clone(), state.clone());
                thread::spawn(move || answer(&stream, &root, &state));
            }
        });
        Ok(server)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// What was asked for since the last call: paths, or whole URLs where the server was used as a proxy.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.state).requests)
    }

    /// Spoils the next request whose path has this ending.
    pub fn spoil(&self, ending: &str, fault: Fault) {
        lock(&self.state).faults.push_back((ending.into(), fault));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        lock(&self.state).stopped = true;
        _ = TcpStream::connect(self.address);
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("no holder panics")
}

fn answer(mut stream: &TcpStream, root: &Path, state: &Mutex<State>) -> io::Result<u64> {
    let head: Vec<_> = BufReader::new(stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty()).collect();
    let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
    let fault = {
        let mut state = lock(state);
        state.requests.push(target.into());
        let due = state.faults.iter().position(|(ending, _)| target.ends_with(ending));
        due.and_then(|position| state.faults.remove(position)).map(|(_, fault)| fault)
    };
    let parts = target.split('/').skip(if target.starts_with('/') { 1 } else { 3 });
    let path = root.join(parts.filter(|&part| part != "..").collect::<PathBuf>());
    let mut begin = |status: u16, size: u64| {
        stream
            .write_all(format!("HTTP/1.1 {status} \r\ncontent-length: {size}\r\nconnection: close\r\n\r\n").as_bytes())
    };
    match fault {
        Some(Fault::Status(status)) => begin(status, 0).map(|()| 0),
        _ if !path.is_file() => begin(404, 0).map(|()| 0),
        cut => {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            begin(200, size)?;
            io::copy(&mut file.take(if cut.is_some() { size / 2 } else { size }), &mut stream)
        }
    }
}
