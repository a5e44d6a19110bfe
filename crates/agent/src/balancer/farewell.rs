//! Keeping a client's next request from crossing the end of its connection.
//!
//! An API server that stops ends each connection with no warning, and refuses a request that is on its way then. So a
//! reply from just before that moment is held back, and reaches the waiting client together with the end.

use std::cell::Cell;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use socket2::SockRef;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use super::health::{Health, Servers};

const LONGEST_HOLD: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Usual,
    /// The client has asked a closing server something.
    Asked,
    Over,
}

pub struct Farewell {
    server: Option<SocketAddr>,
    servers: watch::Receiver<Servers>,
    stage: Cell<Stage>,
    asked_again: Notify,
}

impl Farewell {
    pub fn new(server: Option<SocketAddr>, servers: watch::Receiver<Servers>) -> Self {
        Self { server, servers, stage: Cell::new(Stage::Usual), asked_again: Notify::new() }
    }

    fn is_closing(&self, servers: &Servers) -> bool {
        self.server.is_some_and(|server| servers.health.get(&server) == Some(&Health::Closing))
    }

    pub fn note_request(&self) {
        if self.stage.get() == Stage::Usual && self.is_closing(&self.servers.borrow()) {
            self.stage.set(Stage::Asked);
        }
        self.asked_again.notify_waiters();
    }

    /// Returns when what the server has sent may go on.
    pub async fn hold_reply(&self, server: &TcpStream, client: &TcpStream) -> io::Result<()> {
        if self.stage.get() != Stage::Asked {
            return Ok(());
        }
        server.peek(&mut [0]).await?;
        let mut servers = self.servers.clone();
        tokio::select! {
            _ = servers.wait_for(|servers| !self.is_closing(servers)) => {}
            // A client that does not wait for replies gains nothing, and must hear of the end at once.
            () = self.asked_again.notified() => {}
            () = sleep(LONGEST_HOLD) => {}
        }
        self.stage.set(Stage::Over);
        if server.ready(Interest::READABLE).await?.is_read_closed() {
            // Puts the reply's last bytes and the end into one packet.
            SockRef::from(client).set_tcp_cork(true)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio::time::timeout;

    use super::super::relay::relay;
    use super::*;

    async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (TcpStream::connect(listener.local_addr().unwrap()).await.unwrap(), listener.accept().await.unwrap().0)
    }

    /// Plays a client and a closing server, with the relay between them.
    async fn between(story: impl AsyncFnOnce(TcpStream, TcpStream, &watch::Sender<Servers>)) {
        let ((client, near), (far, server)) = (pair().await, pair().await);
        let address = far.peer_addr().unwrap();
        let servers = watch::Sender::new(Servers { health: [(address, Health::Closing)].into(), own: None });
        let farewell = Farewell::new(Some(address), servers.subscribe());
        tokio::join!(relay(&near, &far, &farewell), story(client, server, &servers)).0.unwrap();
    }

    async fn pass(byte: u8, from: &mut TcpStream, to: &mut TcpStream) {
        from.write_u8(byte).await.unwrap();
        assert_eq!(to.read_u8().await.unwrap(), byte);
    }

    async fn hears_nothing(client: &mut TcpStream) -> bool {
        timeout(LONGEST_HOLD / 10, client.read_u8()).await.is_err()
    }

    #[tokio::test]
    async fn a_reply_of_a_closing_server_comes_with_the_end() {
        between(async |mut client, mut server, servers| {
            pass(1, &mut server, &mut client).await;
            pass(2, &mut client, &mut server).await;
            server.write_u8(3).await.unwrap();
            assert!(hears_nothing(&mut client).await);
            drop(server);
            servers.send_modify(|servers| servers.health.clear());
            let mut rest = Vec::new();
            client.read_to_end(&mut rest).await.unwrap();
            assert_eq!(rest, [3]);
        })
        .await;
    }

    #[tokio::test]
    async fn a_client_that_asks_again_gets_its_reply() {
        between(async |mut client, mut server, _| {
            pass(1, &mut client, &mut server).await;
            server.write_u8(2).await.unwrap();
            assert!(hears_nothing(&mut client).await);
            pass(3, &mut client, &mut server).await;
            assert_eq!(client.read_u8().await.unwrap(), 2);
            pass(4, &mut server, &mut client).await;
        })
        .await;
    }
}
