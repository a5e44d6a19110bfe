//! KubeVirt: a real API server, with the test in place of the controllers.

mod outer;

use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use skeg_artifacts::mirror::Server;
use skeg_makers::retry::until;
use skeg_makers::{Client, Maker, WayIn};
use skeg_spec::Arch;

use crate::contract::{client, closed, holds, order};
use outer::*;

fn machine() -> Value {
    json!({"image": "https://images.test/disk.qcow2", "extraDisksGiB": [3]})
}

fn multus() -> Value {
    json!({"network": "nodes", "addresses": [{"subnet": "10.8.0.0/24", "first": "10.8.0.10", "last": "10.8.0.20"}]})
}

fn demo(outer: &Outer, settings: Value) -> Client {
    client("demo", "a", json!({"provider": outer.provider(settings)}))
}

async fn open(client: &Client) -> Box<dyn Maker> {
    skeg_makers::open(client.clone()).await.unwrap()
}

/// For waits that are meant to fail.
async fn impatient(client: &Client) -> Box<dyn Maker> {
    open(&Client { timeout: Duration::ZERO, ..client.clone() }).await
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: anyhow::Result<T>, wanted: &str) {
    let error = format!("{:#}", outcome.unwrap_err());
    assert!(error.contains(wanted), "{error}");
}

/// One API server serves all the parts, since it takes seconds to start.
#[test]
fn machines_keep_the_contract_through_interruptions_and_say_what_stands_in_their_way() {
    closed(async || {
        let outer = Outer::start().await;
        assert_fails(open(&demo(&outer, json!({}))).await.prepare().await, "it needs KubeVirt and CDI");
        outer.install_kubevirt().await;
        let blank = outer.account().await;
        for settings in [json!({}), multus()] {
            holds(outer.provider(settings), machine(), async || outer.account().await).await;
        }
        interruptions(&outer).await;
        networks_and_the_service(&outer).await;
        images(&outer).await;
        obstacles(&outer).await;
        assert_eq!(outer.account().await, blank);
    });
}

async fn interruptions(outer: &Outer) {
    let (client, blank) = (demo(outer, multus()), outer.account().await);
    let order = order(&client, 0, &machine());
    let create = async || {
        let maker = open(&client).await;
        maker.prepare().await?;
        maker.make(&order).await
    };
    let release = async || open(&client).await.release().await;
    let spoil = async |change, status| outer.play.lock().await.fault = Some((change, status));
    let was_spoiled = async || outer.play.lock().await.fault.take().is_none();
    let (found, whole) = (create().await.unwrap(), open(&client).await.holdings().await.unwrap());
    release().await.unwrap();
    for change in 1.. {
        // No request is repeated after a status 400, as none is after a kill.
        spoil(change, 400).await;
        _ = create().await;
        let mut was_cut = was_spoiled().await;
        release().await.unwrap();
        assert_eq!(outer.account().await, blank, "creating was cut off at change {change}");
        for status in [400, 0, 503] {
            spoil(change, status).await;
            let outcome = create().await;
            was_spoiled().await;
            assert_eq!(if status == 400 { create().await } else { outcome }.unwrap(), found);
            assert_eq!(open(&client).await.holdings().await.unwrap(), whole, "{status} at change {change}");
            spoil(change, status).await;
            let outcome = release().await;
            was_cut |= was_spoiled().await;
            if status == 400 { release().await } else { outcome }.unwrap();
            assert_eq!(outer.account().await, blank, "deleting met {status} at change {change}");
        }
        if !was_cut {
            return assert!(change > 7);
        }
    }
}

async fn networks_and_the_service(outer: &Outer) {
    let mut settings = multus();
    settings["serviceAnnotations"] = json!({"lab.test/pool": "a"});
    let client = demo(outer, settings);
    let maker = open(&client).await;
    assert_eq!(maker.prepare().await.unwrap().endpoint, Some(("192.0.2.7".into(), 6443)));
    let orders = [0, 1].map(|slot| order(&client, slot, &machine()));
    for (order, address) in orders.iter().zip(["10.8.0.11", "10.8.0.12"]) {
        assert_eq!(maker.make(order).await.unwrap().address.unwrap(), address);
    }
    let (secret, first) = (outer.list(SECRETS).await.remove(0), outer.list(MACHINES).await.remove(0));
    let decoded = |key: &str| BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap()).unwrap();
    assert_eq!(decoded("userdata"), orders[0].user_data.expose().as_bytes());
    let link = serde_json::from_slice::<Value>(&decoded("networkdata")).unwrap()["config"][1].take();
    assert_eq!(link["subnets"], json!([{"type": "static", "address": "10.8.0.11/24"}]));
    assert_eq!(
        link["mac_address"],
        first["spec"]["template"]["spec"]["domain"]["devices"]["interfaces"][1]["macAddress"]
    );

    let selector = outer.list(SERVICES).await.remove(0)["spec"]["selector"].take();
    let selector: Vec<_> =
        selector.as_object().unwrap().iter().map(|(key, it)| format!("{key}={}", it.as_str().unwrap())).collect();
    let behind = async || outer.api.list_labelled::<Value>(PODS, &selector.join(",")).await.unwrap();
    assert!(matches!(&behind().await[..], [pod] if name_of(pod).ends_with("control-plane-1")));
    maker.withdraw(&orders[0].name).await.unwrap();
    assert!(behind().await.is_empty());

    let node =
        json!({"metadata": {"name": "a"}, "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.9"}]}});
    outer.api.create("/api/v1/nodes", &node).await.unwrap();
    let client = demo(outer, json!({"serviceType": "NodePort", "context": "relayed"}));
    let maker = open(&client).await;
    let (endpoint, service) = (maker.prepare().await.unwrap().endpoint, outer.list(SERVICES).await.remove(0));
    assert_eq!(json!(endpoint), json!(["192.0.2.9", service["spec"]["ports"][0]["nodePort"]]));
    assert!(service["metadata"]["annotations"].is_null() && maker.objection_to_stopping().is_some());
    let WayIn::Command(words) = maker.way_in("m") else { panic!("it should go through the API server") };
    assert_eq!(words[..6].join(" "), "virtctl port-forward --stdio=true vmi/m 22 --namespace=default");
    assert_eq!(words.last().unwrap(), "--context=relayed");

    let mut overlapping = client.clone();
    overlapping.spec.network.services = vec!["10.200.0.0/16".parse().unwrap()];
    assert_fails(open(&overlapping).await.prepare().await, "has Services in 10.200.0.0/16 too");
    maker.release().await.unwrap();
}

async fn images(outer: &Outer) {
    let root = outer.folder.path().join("mirror");
    let server = Server::start(root.clone(), ([127, 0, 0, 1], 0).into()).unwrap();
    crate::images::publish(&root, "debian-13", Arch::Arm64, "");
    let mut client = demo(outer, json!({}));
    client.spec.artifacts.mirror = Some(server.url());
    let maker = open(&client).await;
    let root_disk = async |machine: Value| {
        let order = order(&client, 0, &machine);
        let outcome = maker.make(&order).await;
        let disk = outer.list(DISKS).await.pop().unwrap_or_default();
        maker.destroy(&order.name).await.unwrap();
        outcome.map(|_| disk["spec"].clone())
    };
    let http = root_disk(json!({"arch": "arm64"})).await.unwrap()["source"]["http"].take();
    assert!(
        http["url"].as_str().unwrap().starts_with(&server.url())
            && http["url"].as_str().unwrap().ends_with("arm64.qcow2")
    );
    assert_eq!(http["checksum"].as_str().unwrap().strip_prefix("sha512:").unwrap().len(), 128);
    assert_eq!(
        root_disk(json!({"image": "docker://r.test/os"})).await.unwrap()["source"]["registry"]["url"],
        "docker://r.test/os"
    );
    assert_fails(root_disk(json!({"image": "golden"})).await, "neither a DataSource nor in the catalogue");
    let source = json!({"apiVersion": "cdi.kubevirt.io/v1beta1", "kind": "DataSource", "metadata": {"name": "golden"}});
    outer.api.create(SOURCES, &source).await.unwrap();
    assert_eq!(root_disk(json!({"image": "default/golden"})).await.unwrap()["sourceRef"]["name"], "golden");
    outer.play.lock().await.drops_checksums = true;
    assert_fails(root_disk(json!({"imageSHA256": "a".repeat(64)})).await, "CDI before 1.65 verifies no download");
    outer.play.lock().await.drops_checksums = false;
}

async fn obstacles(outer: &Outer) {
    let client = demo(outer, json!({}));
    let (maker, order) = (impatient(&client).await, order(&client, 0, &machine()));
    outer.play.lock().await.is_stalled = true;
    assert_fails(maker.prepare().await, "set `serviceType: NodePort`");
    assert_fails(maker.make(&order).await, "no status");
    let path = format!("{MACHINES}/{}", order.name);
    let complaint = json!([{"type": "PodScheduled", "status": "False", "message": "Insufficient memory"}]);
    let status = json!({"status": {"printableStatus": "ErrorUnschedulable", "conditions": complaint}});
    let mut clone = outer.api.merge(&path, &status).await.unwrap();
    assert_fails(maker.make(&order).await, "ErrorUnschedulable, Insufficient memory");
    outer.play.lock().await.is_stalled = false;
    let maker = open(&client).await;
    assert!(maker.make(&order).await.unwrap().address.unwrap().starts_with("10.128.0."));

    // A clone has the labels, and is somebody else's all the same.
    clone["metadata"] = json!({"name": "clone", "labels": clone["metadata"]["labels"]});
    clone["spec"]["runStrategy"] = "Halted".into();
    outer.api.create(MACHINES, &clone).await.unwrap();
    assert_eq!(maker.list().await.unwrap().len(), 1);
    let claim = name_of(&outer.list(CLAIMS).await[0]).to_owned();
    let hold = async |finalizers: Value| {
        outer.api.merge(&format!("{CLAIMS}/{claim}"), &json!({"metadata": {"finalizers": finalizers}})).await
    };
    hold(json!(["kubernetes.io/pvc-protection"])).await.unwrap();
    let volumes = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": claim}}]);
    let spec = json!({"containers": [{"name": "a", "image": "a"}], "volumes": volumes});
    outer.api.create(PODS, &json!({"metadata": {"name": "rescue"}, "spec": spec})).await.unwrap();
    assert_fails(impatient(&client).await.release().await, "and the pod `rescue`");
    hold(Value::Null).await.unwrap();
    maker.release().await.unwrap();
    assert_eq!(outer.list(MACHINES).await.len(), 1);
    for path in [format!("{MACHINES}/clone"), format!("{PODS}/rescue")] {
        outer.api.delete(&path).await.unwrap();
    }
}

/// The published schema is a CRD's, with marks added that a CRD may not have.
fn as_structural(schema: &mut Value) {
    if let Some(fields) = schema.as_object_mut() {
        fields.retain(|key, value| key != "additionalProperties" || *value != false);
        fields.values_mut().for_each(as_structural);
    }
}

#[test]
#[ignore = "needs SKEG_REFERENCE"]
fn kubevirt_s_own_schema_accepts_every_field() {
    closed(async || {
        let outer = Outer::start().await;
        outer.install_kubevirt().await;
        for (slot, mut settings, image) in
            [(0, json!({}), "docker://r.test/os"), (1, multus(), "https://images.test/disk")]
        {
            settings["storageClass"] = "fast".into();
            let client = demo(&outer, settings);
            let machine = json!({"image": image, "hugePages": true, "extraDisksGiB": [1], "extraNetworks": ["a/b"]});
            open(&client).await.make(&order(&client, slot, &machine)).await.unwrap();
        }
        let reference = std::env::var("SKEG_REFERENCE").expect("SKEG_REFERENCE names the reference data");
        let file = format!("{reference}/kubevirt-crd-schema/virtualmachine_v1.json.gz");
        let mut schema = serde_json::from_slice(&Command::new("zcat").arg(file).output().unwrap().stdout).unwrap();
        as_structural(&mut schema);
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}]);
        let (machines, disks) = (outer.list(MACHINES).await, outer.list(DISKS).await);
        outer
            .api
            .merge(&format!("{DEFINITIONS}/virtualmachines.kubevirt.io"), &json!({"spec": {"versions": versions}}))
            .await
            .unwrap();
        let path = format!("{MACHINES}?dryRun=All&fieldValidation=Strict");
        let rehearse =
            async |machine: &Value| outer.api.send(http::Method::POST, &path, "application/json", machine).await;
        assert_eq!(machines.len(), 2);
        for mut machine in machines {
            machine["metadata"] = json!({"name": "copy"});
            // The schema of DataVolumes is part of it.
            machine["spec"]["dataVolumeTemplates"] = disks.iter().map(|disk| json!({"spec": disk["spec"]})).collect();
            let mut wrong = machine.clone();
            wrong["spec"]["template"]["spec"]["domain"]["cpus"] = 1.into();
            until("the schema to refuse a wrong field", Duration::from_secs(60), async || {
                Ok(rehearse(&wrong).await.err())
            })
            .await
            .unwrap();
            rehearse(&machine).await.unwrap();
        }
    });
}
