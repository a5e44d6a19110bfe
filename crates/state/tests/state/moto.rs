//! One moto for all tests, in a network with nothing but loopback, and a relay that can disturb the way to it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use object_store::ObjectStoreExt;
use skeg_state::s3::Bucket;
use skeg_state::{Location, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::sandbox::{lab_program, run, sandbox_through, write};

const MOTO: &str = "127.0.0.1:5000";

/// Its process namespace, and so moto, ends when this process does and its input closes.
static SERVER: LazyLock<Child> = LazyLock::new(|| {
    let script = r#"ip link set lo up || exit; "$0" -H 127.0.0.1 -p 5000 >/dev/null 2>&1 & echo isolated; read -r _"#;
    let mut command = Command::new("unshare");
    command.args(["--net", "--pid", "--fork", "sh", "-c", script]).arg(lab_program("venv/bin/moto_server"));
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "isolated");
    server
});

/// Runs `test` beside an empty bucket, with `~/.aws` set up for it.
pub fn with_bucket(variables: &[(&str, &str)], test: impl Future<Output = ()>) {
    let enter = || {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/proc/{}/ns/net", SERVER.id()));
        command
    };
    sandbox_through(enter, variables, async {
        let mut moto = loop {
            match TcpStream::connect(MOTO).await {
                Ok(moto) => break moto,
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };
        let (request, mut answer) = (format!("PUT /{} HTTP/1.0\r\nHost: {MOTO}\r\n\r\n", bucket()), String::new());
        moto.write_all(request.as_bytes()).await.unwrap();
        moto.read_to_string(&mut answer).await.unwrap();
        assert!(answer.contains("200 OK"), "{answer}");
        use_endpoint(MOTO);
        write(".aws/credentials", "[default]\naws_access_key_id = DEFAULTKEY\naws_secret_access_key = secret\n");
        test.await;
    });
}

fn bucket() -> String {
    format!("test-{}", std::process::id())
}

pub fn url() -> String {
    format!("s3://{}/team/skeg", bucket())
}

fn use_endpoint(address: &str) {
    write(".aws/config", format!("[default]\nendpoint_url = http://{address}\n"));
}

/// The recipient of `person`'s key, which the real `age-keygen` makes at first use.
pub fn recipient(person: &str) -> String {
    if !std::fs::exists(person).unwrap() {
        run(Command::new("age-keygen").args(["-o", person]));
    }
    run(Command::new("age-keygen").args(["-y", person])).trim().into()
}

pub async fn open(url: &str, person: &str, recipients: &[String]) -> anyhow::Result<Store> {
    recipient(person);
    Store::open(&Location::S3 { url: url.into(), identity: person.into(), recipients: recipients.into() }).await
}

pub async fn store(person: &str) -> Store {
    open(&url(), person, &[]).await.unwrap()
}

pub async fn get(key: &str) -> Vec<u8> {
    let Bucket { client, prefix } = Bucket::open(&format!("{}/{key}", url())).unwrap();
    client.get(&prefix).await.unwrap().bytes().await.unwrap().into()
}

pub async fn put(key: &str, content: &[u8]) {
    let Bucket { client, prefix } = Bucket::open(&format!("{}/{key}", url())).unwrap();
    client.put(&prefix, content.to_vec().into()).await.unwrap();
}

pub enum Fault {
    None,
    /// This request and all others wait until `Relay::stalled` is cleared.
    Stall,
    /// moto carries the request out, but the client is told to try again.
    LoseAnswer,
}

pub struct Relay {
    pub address: String,
    pub stalled: watch::Sender<bool>,
    /// The line and headers of every request.
    pub heads: Arc<Mutex<Vec<String>>>,
}

impl Relay {
    /// `disturb` may change each request's head. moto serves one request a connection.
    pub async fn start(disturb: impl Fn(&mut String) -> Fault + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let relay = Self { address, stalled: watch::Sender::new(false), heads: Arc::default() };
        let shared = Arc::new((disturb, relay.stalled.clone(), relay.heads.clone()));
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let shared = shared.clone();
                tokio::spawn(async move {
                    let (disturb, stalled, heads) = &*shared;
                    let mut head = read_head(&mut client).await?;
                    let fault = disturb(&mut head);
                    heads.lock().unwrap().push(head.clone());
                    stalled.send_modify(|stalled| *stalled |= matches!(fault, Fault::Stall));
                    _ = stalled.subscribe().wait_for(|stalled| !stalled).await;
                    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                    let (mut body, mut answer) = (vec![0; length.unwrap_or(0)], Vec::new());
                    client.read_exact(&mut body).await?;
                    let mut moto = TcpStream::connect(MOTO).await?;
                    moto.write_all(&[head.as_bytes(), &body].concat()).await?;
                    moto.read_to_end(&mut answer).await?;
                    if matches!(fault, Fault::LoseAnswer) {
                        answer = b"HTTP/1.0 503 Slow Down\r\n\r\n".into();
                    }
                    client.write_all(&answer).await
                });
            }
        });
        relay
    }

    pub async fn store(&self, person: &str) -> Store {
        use_endpoint(&self.address);
        let store = store(person).await;
        use_endpoint(MOTO);
        store
    }
}

pub async fn read_head(client: &mut TcpStream) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    Ok(head)
}
