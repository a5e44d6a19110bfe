//! The maker for Hetzner Cloud.

use std::process::Command;

use serde_json::{Value, json};

use super::emulated::{Fault, Hetzner, Service, venv};
use super::*;
use crate::contract::closed;

fn all(site: &Site<Hetzner>, kind: &str) -> Vec<Value> {
    site.cloud.account().remove(kind).unwrap().into_iter().filter(|thing| thing["name"] != "bystander").collect()
}

fn sell_out(site: &Site<Hetzner>, options: &[&str]) {
    site.cloud.state().service.sold_out = options.iter().map(|option| option.to_string()).collect();
}

#[test]
fn it_keeps_the_contract_and_leaves_a_strangers_network_alone() {
    closed(async || {
        let site = Site::<Hetzner>::new();
        keeps_the_contract(&site).await;
        yields_to_a_stranger(&site).await;
    });
}

#[test]
fn errors_and_lost_replies_leave_no_duplicate_and_no_leak() {
    closed(async || {
        let rounds: [&[Fault]; 3] = [&[Fault::LoseReply], &[Fault::Fail, Fault::FailAfterwards], &[Fault::Throttle]];
        join_all(rounds.map(async |faults| outlasts_faults(&Site::<Hetzner>::new(), &[faults]).await)).await;
    });
}

#[test]
fn a_kill_at_any_call_leaves_no_duplicate_and_no_leak() {
    closed(async || outlasts_a_kill_at_every_call(&[(); 16].map(|()| Site::<Hetzner>::new())).await);
}

async fn falls_back(site: &Site<Hetzner>) {
    let (client, before) = (site.client(0), site.cloud.account());
    let settings = json!({"type": "cx23", "fallbackTypes": ["cax11", "cx33"], "extraDisksGiB": [10, 20]});
    let mut options = vec!["cx23 in fsn1", "late cax11 in fsn1", "volumes in fsn1", "cx23 in nbg1"];
    sell_out(site, &options);
    let made = create(&client, &settings).await.unwrap();
    assert_eq!(Vec::from_iter(made[0].labels.values()), ["cloud", "cx33", "nbg1", "nbg1"]);
    let (server, volumes) = (all(site, "servers").remove(0), all(site, "volumes"));
    assert_eq!(made[0].provider_id, Some(format!("hcloud://{}", server["id"])));
    let places = volumes.iter().map(|volume| json!([volume["size"], volume["location"]["name"], volume["server"]]));
    assert_eq!(Value::from_iter(places), json!([[10, "nbg1", server["id"]], [20, "nbg1", server["id"]]]));
    open(&client).await.destroy(&made[0].name).await.unwrap();

    options.extend(["late cx33 in nbg1", "volumes in hel1"]);
    sell_out(site, &options);
    assert_fails(
        create(&client, &settings).await,
        "cax11 in hel1: not offered\n  cx33 in hel1: no space left in location",
    );
    assert_eq!((all(site, "servers"), all(site, "volumes")), Default::default());
    sell_out(site, &[]);
    delete(&client).await.unwrap();
    assert_eq!(site.cloud.account(), before);
}

#[test]
fn sold_out_options_are_passed_over_in_order_and_leave_nothing_behind() {
    closed(async || falls_back(&Site::new()).await);
}

async fn follows_the_file(site: &mut Site<Hetzner>) {
    let (before, plain) = (site.cloud.account(), site.settings.clone());
    for (image, wanted) in
        [("almalinux-9", "alma-9"), ("build=node", "2026-05-01T00:00:00Z"), ("13", "2026-03-01T00:00:00Z")]
    {
        let made = create(&site.client(0), &json!({"image": image, "extraNetworks": ["bystander"]})).await.unwrap();
        let server = all(site, "servers").remove(0);
        assert_eq!(
            (&server["image"]["description"], &server["private_net"][0]["ip"]),
            (&wanted.into(), &"10.78.0.11".into())
        );
        assert_eq!(
            (made[0].node_addresses[0].to_string(), made[0].address.as_deref()),
            ("10.77.0.11".into(), Some("198.51.100.11"))
        );
        open(&site.client(0)).await.destroy(&made[0].name).await.unwrap();
    }
    for (settings, cause) in [
        (json!({"type": "cx99"}), "there is no server type `cx99`"),
        (json!({"image": "rocky-9"}), "no image `rocky-9` for x86"),
        (json!({"type": "cx23", "arch": "arm64"}), "not the machine's `arch`"),
        (json!({"extraNetworks": ["absent"]}), "no network `absent`"),
    ] {
        assert_fails(create(&site.client(0), &settings).await, cause);
    }

    let made = create(&site.client(0), &json!({"arch": "arm64"})).await.unwrap();
    let maker = open(&site.client(0)).await;
    maker.await_front().await.unwrap();
    site.cloud.state().service.call("PUT", "/servers/ours-control-plane-1", json!({"name": "renamed"}));
    assert_eq!(maker.list().await.unwrap(), made);
    let mut successor = order(&site.client(0), 0, &json!({}));
    successor.name = "ours-control-plane-2".into();
    let hasty = open(&Client { timeout: Duration::from_secs(2), ..site.client(0) }).await;
    maker.prepare().await.unwrap();
    maker.make(&successor).await.unwrap();
    maker.power_off(&successor.name).await.unwrap();
    assert_fails(hasty.withdraw(&made[0].name).await, "to find a healthy control plane");
    maker.destroy(&successor.name).await.unwrap();
    maker.withdraw(&made[0].name).await.unwrap();
    assert_eq!(site.cloud.state().service.targets(), Vec::<usize>::new());
    site.settings["allowFrom"] = json!(["192.0.2.0/24"]);
    open(&site.client(0)).await.prepare().await.unwrap();
    assert_eq!(all(site, "firewalls")[0]["rules"][0]["source_ips"], json!(["192.0.2.0/24"]));
    site.settings["locations"] = json!(["fsn1", "ash"]);
    assert_fails(open(&site.client(0)).await.prepare().await, "eu-central and us-east");
    delete(&site.client(0)).await.unwrap();

    site.settings = json!({"context": plain["context"], "network": "bystander", "private": true});
    let made = create(&site.client(0), &json!({})).await.unwrap();
    assert_eq!(made[0].address.as_deref(), Some("10.77.0.11"));
    assert_eq!(all(site, "load_balancers")[0]["public_net"]["enabled"], false);
    delete(&site.client(0)).await.unwrap();
    assert_eq!(site.cloud.account(), before);
    site.settings = plain;
}

#[test]
fn images_networks_and_the_firewall_follow_the_file() {
    closed(async || follows_the_file(&mut Site::new()).await);
}

#[test]
fn sixty_servers_are_spread_and_listed_and_share_their_polling() {
    closed(async || {
        let site = Site::<Hetzner>::new();
        let (client, before) = (site.client(59), site.cloud.account());
        create(&client, &json!({})).await.unwrap();
        assert_eq!(open(&client).await.list().await.unwrap().len(), 60);
        assert!(all(&site, "servers").iter().all(|server| server["placement_group"].is_object()));
        let asked_for_images = site.cloud.state().exchanges.iter().filter(|(it, _)| it.path == "/images").count();
        assert_eq!(asked_for_images, 1);
        delete(&client).await.unwrap();
        assert_eq!(site.cloud.account(), before);
    });
}

#[test]
fn faults_of_the_configuration_are_named_and_its_tokens_are_not() {
    closed(async || {
        let client = |settings| contract::client("ours", "a", json!({"provider": {"hetzner": settings}}));
        let list = async |settings| skeg_makers::open(client(settings)).await?.list().await;
        assert_fails(list(json!({})).await, "set HCLOUD_TOKEN");
        let url = Cloud::<Hetzner>::start(Box::new(|_, _| {})).url();
        let contexts =
            format!("{{name = 'good', token = '{}'}},\r\n{{name = 'bad', token = 'swordfish'}}", Hetzner::TOKEN);
        let file =
            format!("\u{feff}active_context = 'good'\r\ncontexts = [{contexts}]\r\npreferences.endpoint = '{url}'\r\n");
        append(".config/hcloud/cli.toml", &file);
        assert_eq!(list(json!({})).await.unwrap(), []);
        assert_fails(list(json!({"context": "bad"})).await, "(unauthorized)");
        assert_fails(list(json!({"context": "other"})).await, "no context `other`");
        append(".config/hcloud/cli.toml", "token = swordfish");
        let error = format!("{:#}", list(json!({})).await.unwrap_err());
        assert!(error.ends_with("cli.toml: line 5 is not valid"), "{error}");
    });
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn every_request_and_reply_fits_the_published_description() {
    closed(async || {
        let mut site = Site::<Hetzner>::new();
        keeps_the_contract(&site).await;
        yields_to_a_stranger(&site).await;
        falls_back(&site).await;
        follows_the_file(&mut site).await;
        outlasts_faults(&site, &[&[Fault::LoseReply]]).await;
        descriptions::check_hetzner(&site.cloud.state().exchanges);
    });
}

#[test]
#[ignore = "runs hcloud many times"]
fn hcloud_reads_and_changes_what_skeg_made() {
    closed(async || {
        let site = Site::<Hetzner>::new();
        let (client, before) = (site.client(59), site.cloud.account());
        let hcloud = |words: &str| {
            let mut command = Command::new(venv().with_file_name("hcloud/usr/bin/hcloud"));
            command
                .env("HCLOUD_ENDPOINT", site.cloud.url())
                .env("HCLOUD_CONTEXT", site.settings["context"].as_str().unwrap());
            command.env("HCLOUD_CONFIG", std::env::home_dir().unwrap().join(".config/hcloud/cli.toml"));
            let output = command.args(words.split(' ')).output().unwrap();
            assert!(output.status.success(), "{words}: {}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap()
        };
        create(&client, &with_disk()).await.unwrap();
        let maker = open(&client).await;
        let mut seen = Vec::new();
        for kind in ["server", "volume", "load-balancer", "firewall", "network", "placement-group", "ssh-key"] {
            let names =
                hcloud(&format!("{kind} list -o noheader -o columns=name -l skeg.dev/cluster-id={}", client.id));
            seen.extend(names.lines().map(|name| name.trim().to_owned()));
            hcloud(&format!("{kind} describe {}", seen.last().unwrap()));
        }
        assert_eq!(seen, Vec::from_iter(maker.holdings().await.unwrap().into_iter().map(|holding| holding.name)));
        hcloud("server poweroff ours-general-1");
        hcloud("server delete ours-general-2");
        let found = maker.list().await.unwrap();
        assert_eq!((found.len(), found.iter().filter(|found| found.running).count()), (59, 58));
        hcloud("server create --name lodger --type cax11 --image 9 --location fsn1 --network ours");
        assert_fails(delete(&client).await, "server lodger");
        hcloud("server delete lodger");
        delete(&client).await.unwrap();
        assert_eq!(site.cloud.account(), before);
    });
}
