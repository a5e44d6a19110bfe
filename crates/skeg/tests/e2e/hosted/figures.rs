//! Measurements, for a release build on a quiet machine. They print their figures, and assert no duration.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use super::{Witness, management, status, tenant, word};
use crate::lab::{self, Cluster, Command, Hosts, eventually};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |number| number.parse().unwrap())
}

/// `lab/bench --only kubeadm create local 1 0` gives the time to set them against.
#[test]
#[ignore = "a measurement"]
fn time_to_an_api_and_to_two_workers() {
    lab::run(Hosts::none(), |lab| {
        let management = management(lab);
        let measure = |name: &str, workers| {
            let (cluster, began) = (tenant(lab, &management, name, workers), Instant::now());
            let mut applying = cluster.apply().words("--timings").spawn();
            assert!(applying.until(|line| line.contains("cluster: apply access rules")));
            let listed = lab.skeg("list").quiet().ok();
            let endpoint = listed.lines().find(|line| line.starts_with(name)).unwrap().rsplit(' ').next().unwrap();
            eventually("the API", || Command::new("curl").arg("-fsk").arg(format!("{endpoint}/readyz")).succeeds());
            println!("figure: {name}, API ready, {:.1} s", began.elapsed().as_secs_f64());
            assert_eq!(applying.wait().code, Some(0));
            if workers > 0 {
                cluster.usable(workers);
            }
            println!("figure: {name}, usable with {workers} workers, {:.1} s", began.elapsed().as_secs_f64());
            let began = Instant::now();
            lab.skeg("delete --yes").arg(name).quiet().ok();
            println!("figure: {name}, deleted, {:.1} s", began.elapsed().as_secs_f64());
        };
        measure("with-image-import", 0);
        for run in 1..=setting("RUNS", 3) {
            measure(&format!("api-{run}"), 0);
            measure(&format!("usable-{run}"), 2);
        }
    });
}

/// The proportional memory of each control plane's processes in KiB, by program. A pod has a network of its own.
fn memory() -> Vec<BTreeMap<String, u64>> {
    let mut pods = BTreeMap::<_, BTreeMap<_, _>>::new();
    let mut hosted = Vec::new();
    for process in fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path()) {
        let read = |name| fs::read_to_string(process.join(name)).unwrap_or_default();
        let rollup = read("smaps_rollup");
        let size = rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.trim().strip_suffix(" kB")?.parse().ok());
        let (Ok(network), Some::<u64>(size)) = (fs::read_link(process.join("ns/net")), size) else { continue };
        hosted.extend(read("cmdline").ends_with("hosted\0serve\0").then(|| network.clone()));
        *pods.entry(network).or_default().entry(read("comm").trim().to_owned()).or_default() += size;
    }
    hosted.iter().filter_map(|network| pods.remove(network)).collect()
}

#[test]
#[ignore = "a measurement"]
fn memory_of_ten_tenants_of_which_one_is_then_deleted() {
    lab::run(Hosts::none(), |lab| {
        let management = management(lab);
        let _witness = Witness(&management);
        let names = (0..setting("TENANTS", 10)).map(|number| format!("tenant-{number}"));
        let tenants: Vec<_> = names.map(|name| tenant(lab, &management, &name, 0)).collect();
        let began = Instant::now();
        let applying: Vec<_> =
            tenants.iter().map(|tenant| tenant.apply().words("--timeout 10m").quiet().spawn()).collect();
        for output in applying.into_iter().map(|running| running.wait()) {
            assert_eq!(output.code, Some(0), "{}", output.stderr);
        }
        println!("figure: {} tenants made at once in {:.1} s", tenants.len(), began.elapsed().as_secs_f64());
        for tenant in &tenants {
            tenant
                .kubectl("create secret generic word --from-literal")
                .arg(format!("word={}", tenant.name))
                .quiet()
                .ok();
        }
        // What is measured is an idle control plane, and Go gives its start-up garbage back slowly.
        std::thread::sleep(Duration::from_secs(setting("IDLE_SECONDS", 180)));
        let pods = memory();
        assert_eq!(pods.len(), tenants.len());
        for pod in &pods {
            let parts: Vec<_> = pod.iter().map(|(program, size)| format!("{program} {}", size >> 10)).collect();
            println!("figure: {} MiB ({})", pod.values().sum::<u64>() >> 10, parts.join(", "));
        }

        let state = |tenant: &Cluster| {
            let objects = "get pods,pvc,secrets,services -o jsonpath={..uid}{..restartCount} -n";
            let objects = management.kubectl(objects).arg(format!("skeg-{}", tenant.name)).quiet().ok();
            (objects, word(tenant.kubectl("").quiet()), status(lab, &tenant.name)["state"].clone())
        };
        let before: Vec<_> = tenants[1..].iter().map(state).collect();
        lab.skeg("delete --yes").arg(&tenants[0].name).ok();
        assert_eq!(tenants[1..].iter().map(state).collect::<Vec<_>>(), before);
        assert!(before.iter().zip(&tenants[1..]).all(|((_, word, state), it)| *word == it.name && state == "healthy"));
    });
}
