//! What the emulated Hetzner Cloud offers, and its things as they are when new.

use serde_json::{Value, json};

use super::{Hetzner, Service, public_address};

pub const CREATED: &str = "2026-01-30T23:55:00Z";

pub fn stock() -> Vec<(&'static str, Value)> {
    let zones = [("fsn1", "eu-central"), ("nbg1", "eu-central"), ("hel1", "eu-central"), ("ash", "us-east")];
    let locations = zones.map(|(name, zone)| {
        json!({
            "name": name, "network_zone": zone, "city": name, "country": "DE", "description": name,
            "latitude": 50.4, "longitude": 12.3,
        })
    });
    let types = [("cx23", "x86", 3), ("cx33", "x86", 3), ("cpx32", "x86", 4), ("cax11", "arm", 1)];
    let types = types.map(|(name, arch, places)| {
        let sold = (1..).zip(&zones[..places]).map(|(id, (name, _))| json!({"id": id, "name": name, "deprecation": null}));
        json!({
            "name": name, "architecture": arch, "cores": 2, "cpu_type": "shared", "deprecated": false, "description": name,
            "disk": 40, "memory": 4, "prices": [], "storage_type": "local", "locations": Vec::from_iter(sold),
        })
    });
    let image = |name: Option<&str>, arch: &str, created: &str| {
        json!({
            "name": name, "architecture": arch, "type": if name.is_some() { "system" } else { "snapshot" },
            "labels": if name.is_some() { json!({}) } else { json!({"build": "node"}) }, "created": created,
            "status": "available", "bound_to": null, "created_from": null, "deleted": null, "deprecated": null,
            "description": name.unwrap_or(created), "disk_size": 5, "image_size": null, "os_flavor": "debian", "os_version": null,
            "protection": {"delete": false},
        })
    };
    let images = [
        image(Some("debian-13"), "arm", CREATED),
        image(Some("debian-13"), "x86", CREATED),
        image(Some("alma-9"), "x86", CREATED),
        image(None, "x86", "2026-05-01T00:00:00Z"),
        image(None, "x86", "2026-03-01T00:00:00Z"),
    ];
    let all = locations.map(|it| ("locations", it)).into_iter().chain(types.map(|it| ("server_types", it)));
    all.chain(images.map(|it| ("images", it))).collect()
}

pub fn server(location: &Value, kind: &Value, image: &Value, host: usize, is_public: bool) -> Value {
    let offers = json!({"available": [], "available_for_migration": [], "supported": []});
    let ipv4 = is_public.then(|| json!({"ip": public_address(host), "blocked": false, "dns_ptr": "server.example"}));
    json!({
        "status": "initializing", "locked": true, "location": location, "server_type": kind, "image": image,
        "datacenter": {"id": 1, "name": "dc", "description": "", "location": location, "server_types": offers},
        "public_net": {"ipv4": ipv4, "ipv6": null, "floating_ips": [], "firewalls": []}, "private_net": [],
        "backup_window": null, "included_traffic": 0, "ingoing_traffic": 0, "outgoing_traffic": 0, "iso": null,
        "primary_disk_size": 40, "protection": {"delete": false, "rebuild": false}, "rescue_enabled": false,
    })
}

pub fn balancer(asked: &Value, location: &Value) -> Value {
    let kind = json!({
        "id": 1, "name": asked["load_balancer_type"], "deprecated": null, "description": "", "prices": [],
        "max_assigned_certificates": 10, "max_connections": 10000, "max_services": 5, "max_targets": 25,
    });
    let address = (asked["public_interface"] != false).then_some(Hetzner::BALANCER);
    json!({
        "algorithm": {"type": "round_robin"}, "load_balancer_type": kind, "location": location, "private_net": [],
        "public_net": {"enabled": address.is_some(), "ipv4": {"ip": address}, "ipv6": {}}, "protection": {"delete": false},
        "services": asked["services"], "targets": [], "included_traffic": 0, "ingoing_traffic": 0, "outgoing_traffic": 0,
    })
}

pub fn network(asked: &Value) -> Value {
    let mut subnets = asked["subnets"].as_array().cloned().unwrap_or_default();
    subnets.iter_mut().for_each(|subnet| subnet["gateway"] = "10.77.0.1".into());
    json!({
        "ip_range": asked["ip_range"], "subnets": subnets, "routes": [], "expose_routes_to_vswitch": false,
        "protection": {"delete": false},
    })
}

pub fn volume(asked: &Value, location: &Value) -> Value {
    json!({
        "size": asked["size"], "location": location, "server": null, "status": "creating", "format": null,
        "linux_device": "/dev/disk/by-id/volume", "protection": {"delete": false},
    })
}

/// It panics at one that lets in more than SSH and ping.
pub fn rules(asked: &Value) -> Value {
    let mut rules = asked["rules"].as_array().cloned().unwrap_or_default();
    for rule in &mut rules {
        assert!(rule["protocol"] == "icmp" || rule["port"] == "22", "a firewall was opened: {rule}");
        (rule["port"], rule["destination_ips"]) = (rule["port"].clone(), json!([]));
    }
    rules.into()
}
