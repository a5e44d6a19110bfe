//! Bundles and registries.

mod figures;
pub mod registry;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};

use serde_json::{Value, json};
use skeg_artifacts::{ImageContents, pack_image};
use skeg_spec::Arch;

use crate::lab::{self, Cluster, Command, Hosts, Lab, eventually};
use registry::{MARKER, REGISTRY};

const FOREIGN: Arch = if matches!(Arch::NATIVE, Arch::Amd64) { Arch::Arm64 } else { Arch::Amd64 };

/// Copies the test chart to the scratch folder, and answers its add-on.
fn shop(lab: &Lab) -> Value {
    Command::new("cp").words("-r").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/addons/chart")).arg(".").ok();
    lab.sh("rm chart/templates/hooks.yaml").ok();
    json!({"name": "shop", "namespace": "shop", "chart": {"path": lab.path("chart")}, "values": {"claim": false}})
}

/// The same command at a site that has nothing: no cache, and no package client.
fn beyond_the_gap(lab: &Lab, command: Command) -> Command {
    command.env("SKEG_CACHE", lab.path("far-cache")).env("SKEG_SOURCE", "")
}

/// An image whose one program is busybox, and which differs from all others.
fn pack_app(lab: &Lab, name: &str, arch: Arch, file: &str) {
    let files = [("/busybox".into(), "/bin/busybox".into()), ("/name".into(), lab.write("name", name))].into();
    let contents = ImageContents { name: name.into(), arch, files, entrypoint: vec!["/busybox".into()], user: None };
    pack_image(&contents, &lab.path(file)).unwrap();
}

fn run_to_end(cluster: &Cluster, pod: &str, image: &str) {
    cluster.kubectl(&format!("run {pod} --restart=Never --image={image} -- true")).ok();
    eventually(&format!("a pod of {image}"), || cluster.kubectl(&format!("get pod {pod}")).prints("Completed"));
}

/// A mirror that demands a password of everyone, and tells what it was sent.
fn curious_mirror() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("10.77.0.1:0").unwrap();
    let (url, (sender, lines)) = (format!("http://{}", listener.local_addr().unwrap()), mpsc::channel());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            head.for_each(|line| _ = sender.send(line.to_lowercase()));
            _ = stream
                .write_all(b"HTTP/1.1 401 No\r\nwww-authenticate: Basic realm=\"x\"\r\nconnection: close\r\n\r\n");
        }
    });
    (url, lines)
}

/// Pushes `team/busybox:1`, and `team/app:latest` for both architectures. Answers the digest of the latter's list.
fn fill_registry(lab: &Lab, entry: &Value) -> String {
    pack_app(lab, "example.com/app:latest", Arch::NATIVE, "app.tar");
    pack_app(lab, "example.com/app:latest", FOREIGN, "foreign.tar");
    // One archive with both builds, in gzip.
    lab.sh("mkdir both && tar -C both -xf foreign.tar && mv both/index.json foreign.json && tar -C both -xf app.tar")
        .ok();
    let index =
        |file| serde_json::from_slice::<Value>(&std::fs::read(lab.path(file)).unwrap()).unwrap()["manifests"][0].take();
    lab.write("both/index.json", json!({"manifests": [index("both/index.json"), index("foreign.json")]}).to_string());
    lab.sh("tar -C both -czf both.tgz .").ok();

    let mut seed = lab.local_cluster("seed", 1, 0);
    seed.set("artifacts.images", json!([lab.prepared("busybox/image.tar"), "both.tgz"]));
    lab.skeg("bundle create -f seed.yaml --to seed.tar.zst").ok();
    let push = || lab.skeg(&format!("bundle push seed.tar.zst -f seed.yaml --to {REGISTRY}/team"));
    assert!(push().exits(1).stderr.contains("certificate"));
    seed.set("registries", json!([entry])).set("registries.0.passwordFile", json!(lab.write("wrong", "marker-wrong")));
    let refused = push().exits(1).stderr;
    assert!(refused.contains("refuses the password of `robot`") && !refused.contains("marker"), "{refused}");
    seed.set("registries", json!([entry]));
    assert!(push().ok().contains(&format!("{REGISTRY}/team/busybox:1\n")));
    lab.sh("cat registry/docker/registry/v2/repositories/team/app/_manifests/tags/latest/current/link").ok()
}

fn assert_bad_bundles_are_refused(lab: &Lab, cluster: &mut Cluster) {
    let native = Arch::NATIVE;
    lab.sh(&format!(
        "cp prod.tar.zst flipped && printf damage | dd of=flipped bs=1 seek=3000000 conv=notrunc status=none
         head -c 3000000 prod.tar.zst >cut
         mkdir open && cd open && tar -xf ../prod.tar.zst
         tar --zstd -Pcf ../escaping bundle.json ../name
         sed -i 's/\"{native}\"/\"{FOREIGN}\"/' bundle.json
         find bundle.json */ -type f | tar --zstd -cf ../foreign -T -
         cd .. && rm -r open"
    ))
    .ok();
    let foreign = format!("is for {FOREIGN}, not {native}");
    for (bundle, why) in
        [("flipped", "damaged"), ("cut", "damaged"), ("escaping", "outside its folder"), ("foreign", &foreign)]
    {
        let refused = cluster.set("artifacts.bundle", bundle).apply().exits(2);
        assert!(refused.stderr.contains(why), "{}", refused.stderr);
    }
    lab.skeg("bundle verify flipped").exits(2);
    lab.host(1).sh("! ls -d /opt/skeg /var/lib/skeg /etc/kubernetes /tmp/skeg* 2>/dev/null | grep .").ok();
    assert_eq!(lab.skeg("list -o json").ok(), "[]");
}

#[test]
fn a_bundle_alone_makes_a_cluster_whose_pods_also_pull_from_a_private_registry() {
    lab::run(Hosts::count(1), |lab| {
        let (entry, serving) = (registry::set_up(lab), registry::start());
        let pinned = format!("{REGISTRY}/team/app@{}", fill_registry(lab, &entry));

        // The registry's own images are first asked of a mirror. Those of `closed.test` come only from the registry.
        let (mirror, overheard) = curious_mirror();
        // Nothing listens at the IPv6 address, whose brackets containerd must be able to read.
        let mirrors = json!([mirror, "https://[::1]:5001", format!("https://{REGISTRY}/team")]);
        let closed = json!({"host": "closed.test", "mirrors": mirrors, "mirrorsOnly": true});
        let silent = json!({"host": "[::1]:5001", "username": "a\\b'", "passwordFile": entry["passwordFile"]});
        let mut cluster = lab.ssh_cluster("prod", &[1], &[]);
        cluster.set("registries", json!([entry, closed, silent])).set("registries.0.mirrors", json!([mirror]));
        pack_app(lab, "example.com/idle:1", Arch::NATIVE, "idle.tar");
        cluster
            .set("artifacts.images", json!(["idle.tar"]))
            .set("artifacts.bundle", "prod.tar.zst")
            .set("version", "1.34.3");
        cluster.set("addons", json!([shop(lab)])).set("addons.0.images", json!({lab::BUSYBOX: "closed.test/app"}));
        lab.skeg(&format!("bundle create -f prod.yaml --to prod.tar.zst --image {pinned}")).ok();
        let listed = lab.skeg("bundle list prod.tar.zst").ok();
        for part in ["kubelet 1.34.3", "nft 1.", "skeg 0.", "closed.test/app:latest", "the chart of shop", "helm 4."] {
            assert!(listed.contains(part), "{listed}");
        }
        assert!(lab.skeg("bundle verify prod.tar.zst").ok().contains("is intact"));
        assert_bad_bundles_are_refused(lab, &mut cluster);

        drop(serving);
        lab.sh("rm -r chart idle.tar").ok();
        cluster.set("artifacts.bundle", "prod.tar.zst").set("artifacts.source", Value::Null).set("version", "1.34");
        let mut heard: Vec<_> = overheard.try_iter().collect();
        assert!(beyond_the_gap(lab, cluster.plan()).ok().contains("create Deployment `shop/shop`"));
        let applied = beyond_the_gap(lab, cluster.apply()).exits(0);
        run_to_end(&cluster, "pinned", &pinned);
        assert_eq!(overheard.try_iter().count(), 0, "something was pulled");
        assert!(beyond_the_gap(lab, cluster.apply()).exits(0).stderr.contains("is up to date"));
        let host = lab.host(1);
        let sandbox = host.sh(r#"grep -o 'skeg.local/sandbox:[0-9a-f]*' /etc/containerd/config.toml"#).ok();
        assert!(listed.contains(&sandbox), "{sandbox} is not in {listed}");

        let _serving = registry::start();
        run_to_end(&cluster, "mirrored", "closed.test/busybox:1");
        cluster.set("artifacts.imageRepository", format!("{REGISTRY}/site"));
        lab.skeg("bundle push prod.tar.zst -f prod.yaml").ok();
        cluster.set("registries.1", json!({"host": "*", "mirrors": [format!("https://{REGISTRY}/site")]}));
        // Under every name that it has.
        let digest = host.sh("ctr -n k8s.io images list name==example.com/idle:1 | grep -o 'sha256:[0-9a-f]*'").ok();
        host.sh(&format!("ctr -n k8s.io images rm --sync $(ctr -n k8s.io images list -q target.digest=={digest})"))
            .ok();
        let moved = beyond_the_gap(lab, cluster.apply()).exits(0);
        let shop = cluster.kubectl("get -n shop deployment/shop -o jsonpath={..image},{..availableReplicas}").ok();
        assert_eq!(shop, format!("{REGISTRY}/site/app:latest,1"));
        run_to_end(&cluster, "defaulted", "closed.test/idle:1");
        heard.extend(overheard.try_iter());
        assert!(heard.iter().any(|line| line.starts_with("head /v2/site/app/")), "{heard:?}");
        assert!(!heard.iter().any(|line| line.starts_with("authorization")), "{heard:?}");
        assert!(![applied, moved].iter().any(|said| format!("{said:?}").contains(MARKER)));
        assert_eq!(host.sh(&format!("grep -rl {MARKER} /etc /var/lib/skeg | xargs stat -c %a | sort -u")).ok(), "600");

        // A kubelet that finds its disk full collects every image that it may.
        cluster.kubectl("delete pods --all").ok();
        let full = r#"s/"evictionHard"/"x"/; s/"failSwapOn"/"evictionHard": {"imagefs.available": "99.9%"}, "imageMinimumGCAge": "1ns", &/"#;
        host.sh(&format!("sed -i '{full}' /var/lib/kubelet/config.yaml && systemctl restart kubelet")).ok();
        let images = || host.sh("ctr -n k8s.io images list -q").quiet().ok();
        eventually("the pulled image to be collected", || !images().contains("closed.test/busybox:1"));
        let kept = images();
        assert!(["example.com/idle:1", &pinned, &sandbox].iter().all(|image| kept.contains(image)), "{kept}");
    });
}

#[test]
fn a_bundle_has_every_step_of_an_upgrade() {
    lab::run(Hosts::none(), |lab| {
        lab.local_cluster("prod", 1, 0).set("version", "1.33.4");
        let created = lab.skeg("bundle create -f prod.yaml --to path.tar.zst --from 1.31.4").ok();
        assert!(created.contains("Kubernetes 1.31.4, 1.32.3, 1.33.4 on"), "{created}");
        let foreign = lab.skeg(&format!("bundle create -f prod.yaml --to other --arch {FOREIGN}")).exits(2);
        assert!(foreign.stderr.contains("artifacts.nodeBinaries"));
        lab.skeg("bundle create -f prod.yaml --to other --from 1.34.3").exits(2);
        assert!(lab.skeg("bundle create -f prod.yaml --to prod.yaml").exits(2).stderr.contains("is not a bundle"));
    });
}

#[test]
#[ignore = "six hosts, created and upgraded"]
fn one_bundle_creates_three_plus_three_in_dual_stack_and_a_second_upgrades_it() {
    lab::run(Hosts::count(6), |lab| {
        let mut cluster = lab.ssh_cluster("prod", &[1, 2, 3], &[4, 5, 6]);
        let network = json!({"pods": ["10.244.0.0/16", "fd01::/48"], "services": ["10.96.0.0/12", "fd02::/112"]});
        cluster.set("network", network).set("addons", json!([shop(lab)])).set("version", "1.33.4");
        lab.skeg("bundle create -f prod.yaml --to first.tar.zst").ok();
        cluster.set("version", "1.34.3").set("addons.0.values.greeting", "upgraded");
        lab.skeg("bundle create -f prod.yaml --to second.tar.zst --from 1.33.4").ok();
        cluster.set("artifacts", json!({}));

        for (bundle, minor) in [("first", "1.33"), ("second", "1.34")] {
            lab.sh("rm -rf chart far-cache").ok();
            cluster.set("artifacts.bundle", format!("{bundle}.tar.zst")).set("version", minor);
            beyond_the_gap(lab, cluster.set("addons.0.values.greeting", bundle).apply()).ok();
            cluster.usable(6);
            let kubelets = cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").ok();
            assert_eq!(kubelets.matches(&format!("v{minor}.")).count(), 6, "{kubelets}");
            cluster.kubectl("rollout status -n shop deployment/shop --timeout=60s").ok();
            let shop = cluster.kubectl("get -n shop pods -o jsonpath={..env[*].value},{..podIPs[*].ip}").ok();
            assert!([bundle, "10.244.", "fd01:"].iter().all(|part| shop.contains(part)), "{shop}");
            lab.sh(&format!("rm {bundle}.tar.zst")).ok();
        }
    });
}
