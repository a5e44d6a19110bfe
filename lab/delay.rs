//! An SSH `ProxyCommand` that adds a round-trip time: `delay MILLISECONDS HOST PORT`.
//!
//! It delays the handshake and every byte, and limits no rate. TCP's slow start is not modelled.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [milliseconds, host, port] = &arguments[..] else { return Err("usage: delay MILLISECONDS HOST PORT".into()) };
    let round_trip = Duration::from_millis(milliseconds.parse()?);
    thread::sleep(round_trip);
    let server = TcpStream::connect((host.as_str(), port.parse()?))?;
    server.set_nodelay(true)?;
    let to_server = server.try_clone()?;
    thread::spawn(move || {
        _ = relay(io::stdin(), &to_server, round_trip / 2);
        to_server.shutdown(Shutdown::Write)
    });
    Ok(relay(server, File::from(io::stdout().as_fd().try_clone_to_owned()?), round_trip / 2)?)
}

/// SSH's own window bounds what waits here.
fn relay(mut input: impl Read + Send + 'static, mut output: impl Write, delay: Duration) -> io::Result<()> {
    let (sender, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = input.read(&mut buffer) {
            _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    });
    in_flight.iter().try_for_each(|(due, bytes)| {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        output.write_all(&bytes)
    })
}
