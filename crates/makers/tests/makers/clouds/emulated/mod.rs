//! Clouds on loopback, with faults on demand. The end-to-end tests use them too, with real hosts as their machines.

mod aws;
mod hetzner;
mod hetzner_stock;
mod moto;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use serde_json::Value;

pub use aws::Aws;
pub use hetzner::Hetzner;
pub use moto::{elements, text, venv};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// Of the query, or of a form.
    pub parameters: Vec<(String, String)>,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn get(&self, name: &str) -> &str {
        self.parameters.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn changes(&self) -> bool {
        self.method != "GET" && !self.get("Action").starts_with("Describe")
    }

    /// What it does, and to which kind of thing.
    pub fn title(&self) -> String {
        let path = self.path.replace(|letter: char| letter.is_ascii_digit(), "");
        format!("{} {path} {}", self.method, self.get("Action"))
    }

    fn read(stream: &TcpStream) -> Option<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines().map_while(Result::ok);
        let first = lines.next()?;
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: BTreeMap<_, _> = lines.map_while(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let (body, mut words) = (String::from_utf8(body).unwrap(), first.split(' '));
        let (method, target) = (words.next()?.into(), words.next()?);
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let is_form = headers.get("content-type").is_some_and(|kind| kind.contains("urlencoded"));
        let url = reqwest::Url::parse(&format!("form:?{}", if is_form { &body } else { query })).ok()?;
        let parameters = url.query_pairs().into_owned().collect();
        Some(Self { method, path: path.into(), parameters, headers, body })
    }
}

/// A status and a body.
pub type Reply = (u16, String);
/// All that an account holds, by kind.
pub type Account = BTreeMap<String, Vec<Value>>;

/// What happens to the host that stands for a machine.
pub enum Power {
    /// With a blank disk and this user data.
    FirstBoot(String),
    On,
    Off,
}

/// Called with the host's number, from 1.
pub type Switch = Box<dyn Fn(usize, Power) + Send>;

/// Machines with no user data are strangers', and have no real host.
fn free_host(has_user_data: bool, taken: Vec<usize>) -> usize {
    (if has_user_data { 1 } else { 200 }..240).find(|host| !taken.contains(host)).unwrap()
}

pub fn private_address(host: usize) -> String {
    format!("10.77.0.{}", 10 + host)
}

pub fn public_address(host: usize) -> String {
    format!("198.51.100.{}", 10 + host)
}

pub trait Service: Send + 'static {
    const PROVIDER: &str;
    /// Where the load balancer seems to be.
    const BALANCER: &str;

    fn new(switch: Switch) -> Self;

    /// It panics if the request would expose a machine.
    fn answer(&mut self, request: &Request) -> Reply;

    fn throttled() -> Reply;

    /// Once all that is under way has ended.
    fn account(&mut self) -> Account;

    /// The name and the host of each machine that is on.
    fn running(&mut self) -> Vec<(String, usize)>;

    /// The hosts behind the load balancer.
    fn targets(&mut self) -> Vec<usize>;

    /// As somebody would in the console.
    fn delete_machine(&mut self, name: &str);

    /// Makes somebody else's machine, in the network of a cluster or in one of its own. Returns how errors name it.
    fn add_stranger(&mut self, name: &str, cluster: Option<&str>) -> String;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Throttle,
    /// Status 500, and no effect.
    Fail,
    /// It takes effect, and a gateway then answers with status 502.
    FailAfterwards,
    /// It takes effect, and the connection breaks.
    LoseReply,
    /// It takes effect, and then the cloud hears nothing more until [`Cloud::forget_client`].
    Freeze,
}

type Plan = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

pub struct State<S> {
    pub service: S,
    /// For each call.
    pub delay: Duration,
    pub exchanges: Vec<(Request, Reply)>,
    pub is_frozen: bool,
    plan: Plan,
    /// Connections from before this one are not served.
    first_connection: usize,
}

pub struct Cloud<S> {
    pub port: u16,
    state: Arc<Mutex<State<S>>>,
}

impl<S> Clone for Cloud<S> {
    fn clone(&self) -> Self {
        Self { port: self.port, state: self.state.clone() }
    }
}

impl<S: Service> Cloud<S> {
    pub fn start(switch: Switch) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (service, plan, delay) = (S::new(switch), Box::new(|_: &Request| None), Duration::ZERO);
        let state = State { service, delay, exchanges: Vec::new(), is_frozen: false, plan, first_connection: 0 };
        let cloud = Self { port: listener.local_addr().unwrap().port(), state: Arc::new(state.into()) };
        let serving = cloud.clone();
        thread::spawn(move || {
            for (number, stream) in listener.incoming().map(Result::unwrap).enumerate() {
                let cloud = serving.clone();
                thread::spawn(move || cloud.serve(number, &stream));
            }
        });
        cloud
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn state(&self) -> MutexGuard<'_, State<S>> {
        self.state.lock().unwrap()
    }

    pub fn account(&self) -> Account {
        self.state().service.account()
    }

    /// How many there are of each kind.
    pub fn census(&self) -> BTreeMap<String, usize> {
        self.account().into_iter().map(|(kind, all)| (kind, all.len())).collect()
    }

    pub fn inject(&self, plan: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state().plan = Box::new(plan);
    }

    /// Freezes at the call of this number, from 1, among those that `count`.
    pub fn freeze_at(&self, mut number: usize, counts: fn(&Request) -> bool) {
        self.inject(move |request| {
            number -= usize::from(counts(request));
            (number == 0).then_some(Fault::Freeze)
        });
    }

    /// The first calls of each kind fail, each in another way, and so does every seventh call.
    pub fn misbehave(&self, faults: &'static [Fault]) {
        let (mut tries, mut calls) = (BTreeMap::new(), 0);
        self.inject(move |request| {
            let tries = tries.entry(request.title()).or_insert(0);
            (*tries, calls) = (*tries + 1, calls + 1);
            let regular = [Fault::Throttle, Fault::LoseReply, Fault::Fail, Fault::FailAfterwards][calls / 7 % 4];
            faults.get(*tries - 1).copied().or((calls % 7 == 0).then_some(regular))
        });
    }

    /// After a client has ended: ends all faults, and drops whatever else it had sent.
    pub fn forget_client(&self) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.write_all(b"FORGET / HTTP/1.1\r\n\r\n").unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
    }

    fn serve(&self, connection: usize, mut stream: &TcpStream) -> Option<()> {
        let request = Request::read(stream)?;
        let delay = self.state().delay;
        thread::sleep(delay);
        let mut state = self.state();
        if request.method == "FORGET" {
            (state.first_connection, state.is_frozen) = (connection, false);
            state.plan = Box::new(|_| None);
            return None;
        }
        let is_heard = !state.is_frozen && connection >= state.first_connection;
        let fault = if is_heard { (state.plan)(&request) } else { None };
        let (status, body) = match fault {
            Some(Fault::Throttle) => S::throttled(),
            Some(Fault::Fail) => (500, "<html>Internal Server Error</html>".into()),
            _ if is_heard => {
                let reply = state.service.answer(&request);
                state.exchanges.push((request, reply.clone()));
                if fault == Some(Fault::FailAfterwards) { (502, "Bad Gateway".into()) } else { reply }
            }
            _ => Default::default(),
        };
        state.is_frozen |= fault == Some(Fault::Freeze);
        let is_silent = state.is_frozen || !is_heard;
        drop(state);
        if is_silent {
            return stream.read_to_end(&mut Vec::new()).ok().map(drop);
        }
        let kind = if body.starts_with('{') { "application/json" } else { "text/xml" };
        let head = format!(
            "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Type: {kind}\r\nContent-Length: {}",
            body.len()
        );
        let reply = format!("{head}\r\n\r\n{body}");
        let length = if fault == Some(Fault::LoseReply) { reply.len() / 2 } else { reply.len() };
        stream.write_all(&reply.as_bytes()[..length]).ok()
    }
}
