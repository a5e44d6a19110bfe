//! libvirt: its real storage and network drivers, with domains that boot nothing.

mod host;

use std::net::IpAddr;

use serde_json::{Value, json};
use skeg_makers::{Client, Maker, WayIn};

use crate::contract::{client, closed, holds, order};
use host::Host;

/// As much as libvirt allows of what means something to XML, shells and options.
const ODD: &str = "-it's <a> \"b\" & $c";

async fn open(host: &Host, id: &str, settings: Value, mut spec: Value) -> (Client, Box<dyn Maker>) {
    spec["provider"] = host.provider(settings);
    let client = client("demo", id, spec);
    (client.clone(), skeg_makers::open(client).await.unwrap())
}

/// A pool and a network of the user's, both named [`ODD`]. The network has a lease and a reservation at its top.
fn add_the_user_s_own(host: &Host) {
    let name = quick_xml::escape::escape(ODD);
    let target = "<target><path>/var/lib/libvirt/images/the user's</path></target>";
    host.write("pool.xml", &format!("<pool type='dir'><name>{name}</name>{target}</pool>"));
    let v4 = "<ip address='10.9.0.1' netmask='255.255.255.0'><dhcp><range start='10.9.0.2' end='10.9.0.254'/>\
              <host mac='52:54:00:00:00:01' ip='10.9.0.253'/></dhcp></ip>";
    let v6 =
        "<ip family='ipv6' address='fd09::1' prefix='64'><dhcp><range start='fd09::2' end='fd09::ff'/></dhcp></ip>";
    host.write(
        "network.xml",
        &format!("<network><name>{name}</name><bridge name='virbr9' stp='off'/>{v4}{v6}</network>"),
    );
    host.sh("v pool-define pool.xml; pool=$(v pool-list --all --uuid); v pool-build $pool; v pool-start $pool");
    host.sh("v net-define network.xml; v net-start $(v net-list --all --uuid)");
    let lease = json!([{"ip-address": "10.9.0.254", "mac-address": "52:54:00:00:00:02", "expiry-time": 1u64 << 32}]);
    host.write("var/lib/libvirt/dnsmasq/virbr9.status", &lease.to_string());
}

fn seed_file(host: &Host, machine: &str, name: &str) -> String {
    host.sh(&format!("bsdtar -xOf $images/*/*.{machine}.seed {name}"))
}

fn address(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn the_contract_holds_with_a_pool_and_a_network_of_the_cluster_s_own() {
    closed(async || {
        let host = Host::new().await;
        holds(host.provider(json!({})), host.machine(), async || host.account()).await;
    });
}

#[test]
fn the_contract_holds_in_the_user_s_pool_and_network() {
    closed(async || {
        let host = Host::new().await;
        add_the_user_s_own(&host);
        holds(host.provider(json!({"pool": ODD, "network": ODD})), host.machine(), async || host.account()).await;
    });
}

#[test]
fn runs_that_are_each_cut_off_one_change_further_make_one_machine_and_leave_nothing() {
    closed(async || {
        let host = Host::new().await;
        let blank = host.account();
        let fresh = async || open(&host, "a", json!({}), json!({})).await;
        let order = order(&fresh().await.0, 0, &host.machine());
        host.write("fault", "0 killed\n");
        assert!(cuts(async || fresh().await.1.prepare().await.map(drop)).await >= 7);
        assert!(cuts(async || fresh().await.1.make(&order).await.map(drop)).await >= 10);
        let holdings = fresh().await.1.holdings().await.unwrap();
        let count = |kind| holdings.iter().filter(|holding| holding.kind == kind).count();
        assert_eq!(["domain", "volume", "pool", "network"].map(count), [1, 5, 1, 1]);
        host.sh("cmp image $images/*/*.image.????????????????; rm changes");
        assert!(cuts(async || fresh().await.1.release().await).await >= 10);
        assert_eq!(host.account(), blank);
    });
}

/// How many runs were cut off before one ended.
async fn cuts(run: impl AsyncFn() -> anyhow::Result<()>) -> usize {
    for count in 0..50 {
        let Err(error) = run().await else { return count };
        assert!(error.to_string().ends_with("killed"), "{error:#}");
    }
    panic!("no run ends");
}

#[test]
#[ignore = "makes and deletes a machine forty times"]
fn a_run_that_is_cut_off_after_any_change_leaves_no_second_machine_and_no_leak() {
    closed(async || {
        let host = Host::new().await;
        let blank = host.account();
        let fresh = async || open(&host, "a", json!({}), json!({})).await;
        let order = order(&fresh().await.0, 0, &host.machine());
        let create = async || {
            let (_, maker) = fresh().await;
            maker.prepare().await?;
            maker.make(&order).await
        };
        let release = async || fresh().await.1.release().await;
        let holdings = async || fresh().await.1.holdings().await.unwrap();
        let spoil = |change: u32, error: &str| host.write("fault", &format!("{change} {error}\n"));
        let was_spoiled = || std::fs::remove_file(host.path("fault")).is_err();
        let (found, whole) = (create().await.unwrap(), holdings().await);
        release().await.unwrap();

        let (mut cut_creations, mut cut_releases) = (0, 0);
        for change in 1.. {
            spoil(change, "killed");
            _ = create().await;
            if !was_spoiled() {
                break;
            }
            cut_creations += 1;
            release().await.unwrap();
            assert_eq!(host.account(), blank, "creating was cut off at change {change}");

            // The reply is lost instead, so the same run looks again.
            spoil(change, "End of file while reading data: Input/output error");
            assert_eq!(create().await.unwrap(), found);
            assert!(was_spoiled());
            assert_eq!(holdings().await, whole, "a reply was lost at change {change}");
            host.sh("cmp image $images/*/*.image.????????????????");

            spoil(change, "killed");
            _ = release().await;
            cut_releases += u32::from(was_spoiled());
            release().await.unwrap();
            assert_eq!(host.account(), blank, "deleting was cut off at change {change}");
        }
        assert!(
            cut_creations > 15 && cut_releases > 10 && cut_releases < cut_creations,
            "{cut_creations} {cut_releases}"
        );
    });
}

#[test]
fn a_network_of_its_own_avoids_the_host_s_routes_and_outlasts_loss_and_strangers() {
    closed(async || {
        let host = Host::new().await;
        let blank = host.account();
        let spec = json!({"network": {"pods": ["fd01::/48", "10.244.0.0/16"]}});
        let (client, maker) = open(&host, "a", json!({}), spec).await;
        let first = order(&client, 0, &host.machine());
        maker.prepare().await.unwrap();
        let usual = maker.make(&first).await.unwrap().node_addresses[1];
        maker.release().await.unwrap();

        host.sh(&format!("ip link add lan up type bridge; ip addr add {usual}/24 dev lan"));
        let virtual_ip = maker.prepare().await.unwrap().virtual_ip.unwrap();
        let found = maker.make(&first).await.unwrap();
        assert!(virtual_ip.is_ipv6() && found.node_addresses[0].is_ipv6() && found.node_addresses[0] != virtual_ip);
        assert_ne!(found.node_addresses[1], usual);
        let network = host.sh("ip link del lan; v net-dumpxml $(v net-list --uuid)");
        assert!(network.contains("<nat ipv6='yes'") && !network.contains("dhcp"), "{network}");

        assert_eq!(host.sh("blkid -p -o value -s LABEL $images/*/*.seed"), "CIDATA\n");
        assert_eq!(seed_file(&host, &first.name, "USER-DATA"), first.user_data.expose());
        let config: Value = serde_json::from_str(&seed_file(&host, &first.name, "NETWORK-CONFIG")).unwrap();
        let (link, domain) = (&config["config"][0], host.sh(&format!("v dumpxml {}", first.name)));
        assert_eq!(link["subnets"][0]["address"], format!("{}/64", found.node_addresses[0]));
        assert_eq!(link["subnets"][1]["address"], format!("{}/24", found.node_addresses[1]));
        assert!(domain.contains(link["mac_address"].as_str().unwrap()) && domain.contains("<domain type='kvm'"));

        // Made again, it has the range that the machines still use.
        maker.power_off(&first.name).await.unwrap();
        host.sh("network=$(v net-list --uuid); v net-destroy $network; v net-undefine $network");
        assert_eq!(maker.power_on(&first.name).await.unwrap(), found);
        assert!(
            host.sh("v net-dumpxml $(v net-list --uuid)")
                .contains(network.lines().find(|it| it.contains("ipv4")).unwrap())
        );

        // A clone keeps the metadata, and is somebody else's all the same.
        host.write("clone.xml", &domain.replace(&format!("<name>{}", first.name), "<name>clone"));
        host.sh("sed -i '/<uuid>/d; /<disk/,/<.disk>/d' clone.xml; v define clone.xml");
        host.sh("pool=$(v pool-list --uuid); image=$(basename $images/*/*.image.????????????????)
                 v vol-create-as $pool theirs 2G --format qcow2 --backing-vol $image --backing-vol-format qcow2");
        assert_eq!(maker.list().await.unwrap(), [found]);
        let refusal = async || format!("{:#}", maker.release().await.unwrap_err());
        assert!(refusal().await.contains("the domain `clone` is not the cluster's, but uses `skeg-demo-"));
        host.sh("v undefine clone");
        assert!(refusal().await.contains("the volume `theirs` is not the cluster's"));
        host.sh("test -e $images/*/*.image.*.whole; cd $images/*; rm theirs; echo notes >notes");
        assert!(refusal().await.contains("holds `notes`, which skeg did not make"));
        host.sh("rm $images/*/notes");
        maker.release().await.unwrap();
        assert_eq!(host.account(), blank);
    });
}

#[test]
fn machines_join_the_user_s_networks_and_use_the_user_s_images() {
    closed(async || {
        let host = Host::new().await;
        add_the_user_s_own(&host);
        host.sh("pool=$(v pool-list --uuid); v vol-create-as $pool 'my image' 9G --format qcow2");
        let before = host.account();
        let (named, machine) = (json!({"pool": ODD, "network": ODD}), json!({"image": "my image"}));

        let dual = json!({"network": {"pods": ["10.244.0.0/16", "fd01::/48"]}});
        let (client, maker) = open(&host, "a", named.clone(), dual).await;
        assert_eq!(maker.prepare().await.unwrap().virtual_ip, Some(address("10.9.0.252")));
        let found = maker.make(&order(&client, 0, &machine)).await.unwrap();
        assert_eq!(found.node_addresses, ["10.9.0.251", "fd09::ffff:ffff:ffff:feff"].map(address));
        assert!(host.sh("cat var/lib/libvirt/dnsmasq/*.hostsfile").contains("10.9.0.252"));
        let taking = |address: &str| json!({"controlPlane": {"virtualIP": address}});
        let error = open(&host, "b", named.clone(), taking("10.9.0.252")).await.1.prepare().await.unwrap_err();
        assert!(error.to_string().contains("10.9.0.252 is not a free address"), "{error}");
        open(&host, "a", named, taking("10.9.0.7")).await.1.prepare().await.unwrap();
        let kept = host.sh("cat var/lib/libvirt/dnsmasq/*.hostsfile");
        assert!(kept.contains("10.9.0.7") && !kept.contains("10.9.0.252"), "{kept}");
        for (machine, wanted) in [
            (json!({"image": "debian13"}), "neither a volume of the pool nor in the catalogue, which has debian-12"),
            (json!({"image": "my image", "diskGiB": 8}), "a `diskGiB` of 9 or more"),
            (json!({"image": "my image", "arch": "arm64"}), "install `qemu-system-aarch64`"),
            (json!({"image": "my image", "extraNetworks": ["absent"]}), "Network not found"),
        ] {
            let error = maker.make(&order(&client, 1, &machine)).await.unwrap_err();
            assert!(error.to_string().contains(wanted), "{error}");
        }
        maker.release().await.unwrap();

        host.offer("aarch64", "qemu");
        let range = json!({"subnet": "10.8.0.0/16", "first": "10.8.1.1", "last": "10.8.1.3", "gateway": "10.8.0.1"});
        let mut bridged = json!({"pool": ODD, "bridge": "br0", "addresses": [range], "nameservers": ["10.8.0.53"]});
        let (client, maker) = open(&host, "a", bridged.clone(), taking("10.8.1.2")).await;
        assert_eq!(maker.prepare().await.unwrap().virtual_ip, Some(address("10.8.1.2")));
        let first = order(&client, 0, &json!({"image": "my image", "hugePages": true, "extraNetworks": [ODD]}));
        assert_eq!(maker.make(&first).await.unwrap().node_addresses, [address("10.8.1.1")]);
        let domain = host.sh(&format!("v dumpxml {}", first.name));
        for part in ["<domain type='qemu'", "<hugepages/>", "firmware='efi'", "<source bridge='br0'/>", "&lt;a&gt;"] {
            assert!(domain.contains(part), "{part} is not in {domain}");
        }
        let config: Value = serde_json::from_str(&seed_file(&host, &first.name, "NETWORK-CONFIG")).unwrap();
        assert_eq!(config["config"][0]["subnets"][0]["dns_nameservers"], json!(["10.8.0.53"]));
        assert_eq!(config["config"][1]["subnets"][0]["type"], "dhcp4");
        assert!(maker.make(&order(&client, 2, &machine)).await.unwrap_err().to_string().contains("are all taken"));
        bridged["emulate"] = false.into();
        let error = open(&host, "a", bridged, json!({})).await.1.make(&order(&client, 1, &machine)).await.unwrap_err();
        assert!(error.to_string().contains("no KVM for arm64"), "{error}");
        maker.release().await.unwrap();

        // The lab has no firewalld, which shows that libvirt was asked for the zone.
        let (_, zoned) = open(&host, "a", json!({"firewallZone": "trusted"}), json!({})).await;
        assert!(zoned.prepare().await.unwrap_err().to_string().contains("zone trusted requested"));
        zoned.release().await.unwrap();
        assert_eq!(host.account(), before);
    });
}

#[tokio::test]
async fn a_remote_host_is_the_way_to_the_networks_that_libvirt_makes_there() {
    let range = json!({"subnet": "10.8.0.0/16", "first": "10.8.1.1", "last": "10.8.1.9"});
    let remote = "qemu+ssh://me@host.test:2222/system?keyfile=key";
    for (settings, wanted) in [
        (json!({"uri": remote}), WayIn::Jump("me@host.test:2222".into())),
        (json!({"uri": remote, "ssh": {"jump": "none"}}), WayIn::Direct),
        (json!({"uri": remote, "bridge": "br0", "addresses": [range]}), WayIn::Direct),
        (json!({}), WayIn::Direct),
    ] {
        let maker = skeg_makers::open(client("demo", "a", json!({"provider": {"libvirt": settings}}))).await.unwrap();
        assert_eq!(maker.way_in("demo-general-1"), wanted);
    }
}
