//! Hetzner Cloud's API, as far as skeg uses it. Changes take effect a moment later, when their action ends.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::hetzner_stock::{self as stock, CREATED};
use super::{Account, Power, Reply, Request, Service, Switch, free_host, private_address};

const ACTION_TIME: Duration = Duration::from_millis(30);

/// A status and a code.
type Outcome<T = Value> = Result<T, (u16, &'static str)>;
type Effect = Box<dyn FnOnce(&mut Hetzner) -> Outcome<()> + Send>;

pub struct Hetzner {
    /// By ID, with their collections.
    things: BTreeMap<u64, (String, Value)>,
    last_id: u64,
    under_way: Vec<(Instant, u64, Effect)>,
    /// By server: its host, and its user data until it has booted.
    hosts: BTreeMap<u64, (usize, Option<String>)>,
    switch: Switch,
    /// `TYPE in LOCATION` is refused, `late TYPE in LOCATION` fails in its action, and `volumes in LOCATION` are full.
    pub sold_out: BTreeSet<String>,
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn id(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().unwrap().push(item);
}

fn is_selected(thing: &Value, selector: &str) -> bool {
    selector.split(',').filter_map(|term| term.split_once('=')).all(|(key, value)| thing["labels"][key] == value)
}

fn refuse_if(is_wrong: bool, status: u16, code: &'static str) -> Outcome<()> {
    if is_wrong { Err((status, code)) } else { Ok(()) }
}

fn error((status, code): (u16, &str)) -> Reply {
    (status, json!({"error": {"code": code, "message": code.replace('_', " "), "details": null}}).to_string())
}

impl Hetzner {
    pub const TOKEN: &str = "emulatedemulatedemulatedemulatedemulatedemulatedemulatedemulated";

    /// As a user would call it.
    pub fn call(&mut self, method: &str, path: &str, body: Value) -> Value {
        let request =
            Request { method: method.into(), path: path.into(), body: body.to_string(), ..Request::default() };
        let reply = self.route(&request).unwrap();
        self.advance(Duration::ZERO);
        reply
    }

    fn all<'a>(&'a self, collection: &'a str) -> impl Iterator<Item = &'a Value> {
        self.things.values().filter(move |(kind, _)| kind == collection).map(|(_, thing)| thing)
    }

    /// By its ID or its name.
    fn find(&self, collection: &str, key: &Value) -> Outcome {
        let is_it = |it: &&Value| it["id"] == *key || it["name"] == *key || key.as_str() == Some(&it["id"].to_string());
        self.all(collection).find(is_it).filter(|_| !key.is_null()).cloned().ok_or((404, "not_found"))
    }

    fn edit(&mut self, id: u64) -> Outcome<&mut Value> {
        Ok(&mut self.things.get_mut(&id).ok_or((404, "not_found"))?.1)
    }

    fn add(&mut self, collection: &str, mut thing: Value) -> u64 {
        self.last_id += 1;
        thing["id"] = self.last_id.into();
        self.things.insert(self.last_id, (collection.into(), thing));
        self.last_id
    }

    fn begin(&mut self, command: &str, effect: impl FnOnce(&mut Self) -> Outcome<()> + Send + 'static) -> Value {
        let action = json!({
            "command": command, "status": "running", "progress": 0, "started": CREATED, "finished": null, "resources": [],
            "error": null,
        });
        let action = self.add("actions", action);
        self.under_way.push((Instant::now(), action, Box::new(effect)));
        self.things[&action].1.clone()
    }

    fn advance(&mut self, age: Duration) {
        let due = self.under_way.iter().take_while(|(began, ..)| began.elapsed() >= age).count();
        for (_, action, effect) in self.under_way.drain(..due).collect::<Vec<_>>() {
            let error = effect(self).err().map(|(_, code)| json!({"code": code, "message": code.replace('_', " ")}));
            let action = self.edit(action).unwrap();
            (action["status"], action["progress"]) =
                (if error.is_some() { "error" } else { "success" }.into(), 100.into());
            (action["error"], action["finished"]) = (error.into(), CREATED.into());
        }
    }

    /// The IDs in `collection` that have `{key: thing}` in the list at `pointer`.
    fn linked(&self, collection: &str, pointer: &str, key: &str, thing: &Value) -> Vec<Value> {
        let is_linked = |it: &&Value| items(it.pointer(pointer).unwrap()).iter().any(|link| link[key] == thing["id"]);
        self.all(collection).filter(is_linked).map(|it| it["id"].clone()).collect()
    }

    /// With what follows from other things.
    fn show(&self, collection: &str, thing: &Value) -> Value {
        let mut shown = thing.clone();
        match collection {
            "networks" => {
                for users in ["servers", "load_balancers"] {
                    shown[users] = self.linked(users, "/private_net", "network", thing).into();
                }
            }
            "firewalls" => {
                let servers = self.linked("servers", "/public_net/firewalls", "id", thing);
                shown["applied_to"] =
                    servers.iter().map(|id| json!({"type": "server", "server": {"id": id}})).collect();
            }
            "placement_groups" => {
                let members = self.all("servers").filter(|server| server["placement_group"]["id"] == thing["id"]);
                shown["servers"] = members.map(|server| server["id"].clone()).collect();
            }
            "load_balancers" => {
                for target in shown["targets"].as_array_mut().unwrap() {
                    let selector = target["label_selector"]["selector"].as_str().unwrap().to_owned();
                    let health = |server: &Value| {
                        let status = if server["status"] == "running" { "healthy" } else { "unhealthy" };
                        json!({"type": "server", "server": {"id": server["id"]}, "health_status": [{"status": status}]})
                    };
                    target["targets"] =
                        self.all("servers").filter(|it| is_selected(it, &selector)).map(health).collect();
                }
            }
            _ => {}
        }
        shown
    }

    fn list(&self, collection: &str, request: &Request) -> Value {
        let is_asked = |thing: &&Value| {
            let ids = || request.parameters.iter().map(|(_, id)| id);
            let equals = |key| request.get(key).is_empty() || thing[key] == request.get(key);
            (collection != "actions" || ids().any(|id| id.parse().ok() == thing["id"].as_u64()))
                && ["name", "type", "architecture"].into_iter().all(equals)
                && is_selected(thing, request.get("label_selector"))
        };
        let all: Vec<_> = self.all(collection).filter(is_asked).collect();
        let (page, size) =
            (request.get("page").parse().unwrap_or(1), request.get("per_page").parse().unwrap_or(25).min(50));
        let shown: Vec<_> = all.iter().skip((page - 1) * size).take(size).map(|it| self.show(collection, it)).collect();
        let last = all.len().div_ceil(size).max(1);
        let pages = json!({
            "page": page, "per_page": size, "last_page": last, "total_entries": all.len(),
            "previous_page": (page > 1).then(|| page - 1), "next_page": (page < last).then_some(page + 1),
        });
        if collection == "actions" {
            json!({collection: shown})
        } else {
            json!({collection: shown, "meta": {"pagination": pages}})
        }
    }

    fn route(&mut self, request: &Request) -> Outcome {
        let body = serde_json::from_str(&request.body).unwrap_or(Value::Null);
        let path: Vec<_> = request.path.split('/').skip(1).collect();
        let (collection, one) = (path[0], path[0].trim_end_matches('s'));
        let Some(key) = path.get(1) else {
            return if request.method == "GET" {
                Ok(self.list(collection, request))
            } else {
                self.create(collection, &body)
            };
        };
        let thing = self.show(collection, &self.find(collection, &json!(key))?);
        refuse_if(request.changes() && thing["locked"] == true, 423, "locked")?;
        match (request.method.as_str(), path.get(3)) {
            ("GET", _) => Ok(json!({one: thing})),
            ("PUT", _) => {
                let thing = self.edit(id(&thing["id"]))?;
                body.as_object().unwrap().iter().for_each(|(key, value)| thing[key] = value.clone());
                Ok(json!({one: thing}))
            }
            ("POST", Some(action)) => self.act(action, &thing, body),
            _ => self.delete(collection, &thing),
        }
    }

    fn create(&mut self, collection: &str, asked: &Value) -> Outcome {
        refuse_if(self.find(collection, &asked["name"]).is_ok(), 409, "uniqueness_error")?;
        let fits = |value: &Value| value.as_str().is_some_and(|value| value.len() <= 63);
        let labels = asked["labels"].as_object().cloned().unwrap_or_default();
        refuse_if(!labels.values().all(fits), 422, "invalid_input")?;
        let (made, mut reply) = (self.last_id + 1, json!({}));
        let mut thing = match collection {
            "servers" => return self.create_server(asked),
            "networks" => stock::network(asked),
            "firewalls" => json!({"rules": stock::rules(asked)}),
            "ssh_keys" => json!({"public_key": asked["public_key"], "fingerprint": "00:00"}),
            "placement_groups" => json!({"type": asked["type"]}),
            "load_balancers" => stock::balancer(asked, &self.find("locations", &json!("fsn1"))?),
            _ => {
                let location = &self.find("servers", &asked["server"])?["location"];
                let is_full = self.sold_out.contains(&format!("volumes in {}", location["name"].as_str().unwrap()));
                refuse_if(is_full, 412, "no_space_left_in_location")?;
                stock::volume(asked, location)
            }
        };
        (thing["name"], thing["labels"], thing["created"]) = (asked["name"].clone(), labels.into(), CREATED.into());
        self.add(collection, thing);
        reply[collection.trim_end_matches('s')] = self.show(collection, &self.things[&made].1);
        let (server, link) = (asked["server"].clone(), json!({"network": asked["network"], "ip": Self::BALANCER}));
        match collection {
            "firewalls" => reply["actions"] = json!([self.begin("set_firewall_rules", |_| Ok(()))]),
            "load_balancers" => {
                reply["action"] = self.begin("create_load_balancer", move |it| {
                    it.edit(made).map(|it| push(&mut it["private_net"], link))
                });
            }
            "volumes" => {
                reply["action"] =
                    self.begin("create_volume", move |it| it.edit(made).map(|it| it["status"] = "available".into()));
                reply["next_actions"] = json!([self.attach(made, server)]);
            }
            _ => {}
        }
        Ok(reply)
    }

    fn attach(&mut self, volume: u64, server: Value) -> Value {
        self.begin("attach_volume", move |it| {
            let location = it.find("servers", &server)?["location"].take();
            refuse_if(it.edit(volume)?["location"] != location, 422, "invalid_input")?;
            it.edit(volume).map(|volume| volume["server"] = server)
        })
    }

    fn create_server(&mut self, asked: &Value) -> Outcome {
        let (location, kind) =
            (self.find("locations", &asked["location"])?, self.find("server_types", &asked["server_type"])?);
        let (image, user_data) = (self.find("images", &asked["image"])?, asked["user_data"].as_str().map(String::from));
        let is_offered = items(&kind["locations"]).iter().any(|at| at["name"] == location["name"]);
        refuse_if(!is_offered || image["architecture"] != kind["architecture"], 422, "invalid_input")?;
        let option = format!("{} in {}", kind["name"].as_str().unwrap(), location["name"].as_str().unwrap());
        refuse_if(self.sold_out.contains(&option), 412, "resource_unavailable")?;
        let is_public = asked["public_net"]["enable_ipv4"] != false;
        let firewalls = items(&asked["firewalls"]).iter().map(|it| self.find("firewalls", &it["firewall"]));
        let firewalls = firewalls.collect::<Outcome<Vec<_>>>()?;
        refuse_if(!is_public && !firewalls.is_empty(), 422, "private_net_only_server")?;
        if user_data.is_some() {
            assert!(!is_public || !firewalls.is_empty(), "a server was made with no firewall");
            assert!(self.find("ssh_keys", &asked["ssh_keys"][0]).is_ok(), "a root password would be mailed");
        }
        let host = free_host(user_data.is_some(), self.hosts.values().map(|(host, _)| *host).collect());
        let mut server = stock::server(&location, &kind, &image, host, is_public);
        if !asked["placement_group"].is_null() {
            server["placement_group"] =
                self.show("placement_groups", &self.find("placement_groups", &asked["placement_group"])?);
            refuse_if(items(&server["placement_group"]["servers"]).len() >= 10, 422, "invalid_input")?;
        }
        server["public_net"]["firewalls"] =
            firewalls.iter().map(|it| json!({"id": it["id"], "status": "applied"})).collect();
        (server["name"], server["created"]) = (asked["name"].clone(), CREATED.into());
        server["labels"] = asked["labels"].as_object().cloned().unwrap_or_default().into();
        let (made, fails) = (self.add("servers", server), self.sold_out.contains(&format!("late {option}")));
        self.hosts.insert(made, (host, user_data));
        let action = self.begin("create_server", move |it| {
            if fails {
                it.remove_server(made);
            }
            let server = it.edit(made).map_err(|_| (412, "resource_unavailable"))?;
            (server["status"], server["locked"]) = ("off".into(), false.into());
            Ok(())
        });
        let mut next: Vec<_> =
            items(&asked["networks"]).iter().map(|network| self.join(made, network.clone())).collect();
        next.extend((asked["start_after_create"] != false).then(|| self.power(made, true)));
        Ok(json!({"server": self.things[&made].1, "action": action, "next_actions": next, "root_password": null}))
    }

    fn join(&mut self, server: u64, network: Value) -> Value {
        let address = private_address(self.hosts[&server].0);
        self.begin("attach_to_network", move |it| {
            it.find("networks", &network)?;
            let links = &mut it.edit(server)?["private_net"];
            let address = address.replace(".77.", &format!(".{}.", 77 + items(links).len()));
            // The order of a server's networks means nothing.
            links.as_array_mut().unwrap().insert(0, json!({"network": network, "ip": address, "alias_ips": []}));
            Ok(())
        })
    }

    fn power(&mut self, server: u64, is_on: bool) -> Value {
        self.begin(if is_on { "start_server" } else { "stop_server" }, move |it| {
            let status = json!(if is_on { "running" } else { "off" });
            if std::mem::replace(&mut it.edit(server)?["status"], status.clone()) != status {
                let (host, user_data) = it.hosts.get_mut(&server).unwrap();
                (it.switch)(
                    *host,
                    if is_on { user_data.take().map_or(Power::On, Power::FirstBoot) } else { Power::Off },
                );
            }
            Ok(())
        })
    }

    fn act(&mut self, action: &str, thing: &Value, body: Value) -> Outcome {
        let subject = id(&thing["id"]);
        let begun = match action {
            "poweron" | "shutdown" | "poweroff" => self.power(subject, action == "poweron"),
            "attach_to_network" => {
                let is_attached = items(&thing["private_net"]).iter().any(|link| link["network"] == body["network"]);
                refuse_if(is_attached, 422, "server_already_attached")?;
                self.join(subject, body["network"].clone())
            }
            "attach" => {
                refuse_if(!thing["server"].is_null(), 422, "volume_already_attached")?;
                self.attach(subject, body["server"].clone())
            }
            "add_target" => {
                refuse_if(items(&thing["private_net"]).is_empty(), 422, "load_balancer_not_attached_to_network")?;
                refuse_if(!items(&thing["targets"]).is_empty(), 422, "target_already_defined")?;
                push(&mut self.edit(subject)?["targets"], body);
                self.begin(action, |_| Ok(()))
            }
            "set_rules" | "apply_to_resources" => {
                match body["apply_to"][0]["server"]["id"].as_u64() {
                    Some(server) => push(
                        &mut self.edit(server)?["public_net"]["firewalls"],
                        json!({"id": subject, "status": "applied"}),
                    ),
                    None => self.edit(subject)?["rules"] = stock::rules(&body),
                }
                return Ok(json!({"actions": [self.begin(action, |_| Ok(()))]}));
            }
            _ => return Err((404, "not_found")),
        };
        Ok(json!({"action": begun}))
    }

    fn remove_server(&mut self, server: u64) {
        self.things.remove(&server);
        (self.switch)(self.hosts.remove(&server).unwrap().0, Power::Off);
    }

    fn delete(&mut self, collection: &str, thing: &Value) -> Outcome {
        let doomed = id(&thing["id"]);
        refuse_if(!items(&thing["applied_to"]).is_empty() || !thing["server"].is_null(), 422, "resource_in_use")?;
        if collection == "servers" {
            self.remove_server(doomed);
            let detach = move |it: &mut Self| {
                let volumes = it.things.values_mut().filter(|(_, volume)| volume["server"] == doomed);
                volumes.for_each(|(_, volume)| volume["server"] = Value::Null);
                Ok(())
            };
            return Ok(json!({"action": self.begin("delete_server", detach)}));
        }
        self.things.remove(&doomed);
        // A network goes even if it is in use.
        for links in self.things.values_mut().filter_map(|(_, user)| user.get_mut("private_net")?.as_array_mut()) {
            links.retain(|link| link["network"] != doomed);
        }
        Ok(Value::Null)
    }
}

impl Service for Hetzner {
    const PROVIDER: &str = "hetzner";
    const BALANCER: &str = "10.77.0.1";

    fn new(switch: Switch) -> Self {
        let (things, last_id, under_way, hosts, sold_out) = Default::default();
        let mut cloud = Self { things, last_id, under_way, hosts, switch, sold_out };
        stock::stock().into_iter().for_each(|(collection, thing)| _ = cloud.add(collection, thing));
        cloud
    }

    fn answer(&mut self, request: &Request) -> Reply {
        self.advance(ACTION_TIME);
        if request.headers.get("authorization") != Some(&format!("Bearer {}", Self::TOKEN)) {
            return error((401, "unauthorized"));
        }
        match self.route(request) {
            Ok(Value::Null) => (204, String::new()),
            Ok(reply) => (if request.method == "POST" { 201 } else { 200 }, reply.to_string()),
            Err(refusal) => error(refusal),
        }
    }

    fn throttled() -> Reply {
        error((429, "rate_limit_exceeded"))
    }

    fn account(&mut self) -> Account {
        self.advance(Duration::ZERO);
        let kinds = ["servers", "volumes", "networks", "firewalls", "load_balancers", "placement_groups", "ssh_keys"];
        kinds.map(|kind| (kind.into(), self.all(kind).map(|thing| self.show(kind, thing)).collect())).into()
    }

    fn running(&mut self) -> Vec<(String, usize)> {
        let running = self.all("servers").filter(|server| server["status"] == "running");
        running.map(|server| (server["name"].as_str().unwrap().into(), self.hosts[&id(&server["id"])].0)).collect()
    }

    fn targets(&mut self) -> Vec<usize> {
        let balancers = self.all("load_balancers").map(|balancer| self.show("load_balancers", balancer));
        let targets = balancers.flat_map(|balancer| items(&balancer["targets"][0]["targets"]).to_vec());
        targets.map(|target| self.hosts[&id(&target["server"]["id"])].0).collect()
    }

    fn delete_machine(&mut self, name: &str) {
        self.call("DELETE", &format!("/servers/{name}"), Value::Null);
    }

    fn add_stranger(&mut self, name: &str, cluster: Option<&str>) -> String {
        let subnet = json!({"type": "cloud", "network_zone": "eu-central", "ip_range": "10.77.0.0/24"});
        let network = match cluster {
            Some(cluster) => self.find("networks", &cluster.into()).unwrap(),
            None => self.call(
                "POST",
                "/networks",
                json!({"name": name, "ip_range": "10.77.0.0/16", "subnets": [subnet]}),
            )["network"]
                .take(),
        };
        let server = json!({"name": name, "location": "fsn1", "server_type": "cax11", "image": "debian-13", "networks": [network["id"]]});
        let server = &self.call("POST", "/servers", server)["server"]["id"];
        if cluster.is_none() {
            self.call("POST", "/volumes", json!({"name": name, "size": 10, "server": server}));
        }
        format!("server {name}")
    }
}
