//! Copying between two sockets without holding any data.
//!
//! Bytes leave the source only once the destination has taken them. So a connection needs no buffer of its own,
//! and another program can carry on with the two sockets at any await.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::net::Shutdown;

use rustix::net::{RecvFlags, recv};
use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::farewell::Farewell;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 * 1024]);
}

/// Ends when both sides have finished, or one is lost.
pub async fn relay(client: &TcpStream, server: &TcpStream, farewell: &Farewell) -> io::Result<()> {
    let requests = copy(client, server, async || Ok(()), || farewell.note_request());
    let replies = copy(server, client, async || farewell.hold_reply(server, client).await, || {});
    tokio::try_join!(requests, replies).map(drop)
}

async fn copy(
    source: &TcpStream,
    destination: &TcpStream,
    before: impl AsyncFn() -> io::Result<()>,
    after: impl Fn(),
) -> io::Result<()> {
    loop {
        source.readable().await?;
        before().await?;
        destination.writable().await?;
        match BUFFER.with_borrow_mut(|buffer| pass_on(source, destination, buffer)) {
            Ok(0) => {
                _ = SockRef::from(destination).shutdown(Shutdown::Write);
                return Ok(());
            }
            Ok(_) => after(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Returns how many bytes it moved: none means that this direction is finished.
fn pass_on(source: &TcpStream, destination: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
    let waiting = source.try_io(Interest::READABLE, || Ok(recv(source, &mut *buffer, RecvFlags::PEEK)?.1))?;
    if waiting == 0 {
        return Ok(0);
    }
    match destination.try_write(&buffer[..waiting]) {
        Ok(sent) => Ok(recv(source, &mut buffer[..sent], RecvFlags::TRUNC)?.1),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Err(error),
        // The destination is gone, but its last words still have to travel the other way.
        Err(_) => Ok(0),
    }
}
