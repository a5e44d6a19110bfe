//! Times the planner on a large cluster: `cargo run --release -p skeg-plan --example scale [NODES]`.

use std::error::Error;
use std::time::Instant;

use skeg_plan::{Api, EtcdMember, Health, Host, Level, Machine, Node, Reboot, Registration, Service, Wanted, World};
use skeg_spec::{Component, Role, Version};

const CONTROL_PLANES: usize = 5;
const OLD: Version = Version::new(1, 33, 4);
const NEW: Version = Version::new(1, 34, 3);

fn level(component: Component, release: Version) -> Level {
    Level::of(match component {
        Component::Agent => Version::new(0, 1, 0),
        Component::Etcd => Version::new(3, 5, 26),
        Component::Containerd => Version::new(2, 1, 0),
        _ => release,
    })
}

/// A node that runs `running`, if anything, and is to run [`NEW`].
fn node(number: usize, running: Option<Version>) -> Node {
    use Component::{Agent, Containerd, KubeProxy, Kubelet};
    let (role, pool, components) = match number {
        ..CONTROL_PLANES => (Role::ControlPlane, "control-plane", &Component::ALL[..]),
        _ => (Role::Worker, "general", &[Agent, Containerd, Kubelet, KubeProxy][..]),
    };
    let wanted = |&component: &Component| {
        (component, Wanted { level: level(component, NEW), first_level: level(component, running.unwrap_or(NEW)) })
    };
    let host = running.map(|release| {
        let is_current = |component| level(component, release) == level(component, NEW);
        let service = |it| Service { level: level(it, release), current: is_current(it), health: Health::Healthy };
        Host {
            claimed: true,
            ports_differ: false,
            staged: components.iter().copied().filter(|&component| is_current(component)).collect(),
            has_images: release == NEW,
            services: components.iter().map(|&component| (component, service(component))).collect(),
            etcd_data: role == Role::ControlPlane,
        }
    });
    Node {
        name: format!("{pool}-{number}"),
        role,
        pool: pool.into(),
        max_unavailable: 50,
        leaving: false,
        wanted: components.iter().map(wanted).collect(),
        machine: Machine::Up(host.unwrap_or_default()),
        registration: running.map(|_| Registration { current: true, ready: true, ..Registration::default() }),
        local_volumes: Vec::new(),
        reboot: Reboot::NotWanted,
    }
}

fn world(size: usize, running: Option<Version>) -> World {
    let nodes: Vec<_> = (0..size).map(|number| node(number, running)).collect();
    let member = |(id, node): (u64, &Node)| EtcdMember {
        id,
        node: Some(node.name.clone()),
        learner: false,
        leader: id == 1,
        healthy: true,
    };
    World {
        founded: running.is_some(),
        etcd: running.map(|_| (1..).zip(&nodes).take(CONTROL_PLANES).map(member).collect()),
        api: running.map(|release| Api { early_objects_differ: false, late_objects_differ: release != NEW }),
        nodes,
        ..World::default()
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let size = std::env::args().nth(1).map_or(Ok(5000), |size| size.parse())?;
    println!("{size} nodes");
    for (case, running) in [("creation", None), ("no change", Some(NEW)), ("upgrade", Some(OLD))] {
        let world = world(size, running);
        let began = Instant::now();
        let plan = skeg_plan::plan(&world);
        let took = began.elapsed();
        assert_eq!(plan.blockers, []);
        let edges: usize = plan.steps.iter().map(|step| step.after.len()).sum();
        println!("{case:>9}: {took:>8.1?} {:>6} steps {edges:>7} edges", plan.steps.len());
    }
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("the kernel tells no peak memory")?;
    println!("peak memory: {}", peak.trim());
    Ok(())
}
