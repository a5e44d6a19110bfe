//! Random lives of a cluster. The seed is fixed; `PROPTEST_RNG_SEED` and `PROPTEST_CASES` search further.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use skeg_plan::Action;
use skeg_spec::{Component, Version};

use crate::simulation::*;

#[derive(Clone, Debug)]
enum Edit {
    ControlPlanes(Vec<Name>),
    Workers(Vec<Name>),
    MaxUnavailable(u32),
    /// Minors up or down, and the patch.
    Version(i32, u32),
    Trial(bool),
    Settings(Component, u32),
    Taints(u32),
}

#[derive(Clone, Debug)]
enum Event {
    Edit(Edit),
    Suffer(Fault),
    BringBack(Name),
    BindVolume(Name),
    Cordon(Name),
    LetTimePass,
    /// With a seed for the order of its moves, and the move at which something goes wrong.
    Run(Command, u8, Option<(u32, Mishap)>),
}

fn host() -> impl Strategy<Value = Name> {
    prop_oneof![3 => select(&CONTROL_PLANES[..3]), 1 => select(&CONTROL_PLANES[3..]), 2 => select(&WORKERS[..4])]
}

fn component() -> impl Strategy<Value = Component> {
    prop_oneof![2 => select(&Component::ALL[..]), 1 => select(&[Component::Etcd, Component::ApiServer][..])]
}

fn fault() -> impl Strategy<Value = Fault> {
    let of_host = select(vec![
        Fault::CutOff,
        Fault::Die,
        Fault::Wipe,
        Fault::Destroy,
        Fault::LoseEtcdData,
        Fault::DeleteNodeObject,
    ]);
    prop_oneof![
        10 => (of_host, host()).prop_map(|(fault, name)| fault(name)),
        3 => (host(), component()).prop_map(|(name, component)| Fault::Stop(name, component)),
        2 => (host(), component()).prop_map(|(name, component)| Fault::Hang(name, component)),
        1 => Just(Fault::StopAll),
    ]
}

fn membership_edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        2 => select(&[1, 3, 5][..]).prop_map(|count| Edit::ControlPlanes(CONTROL_PLANES[..count].into())),
        1 => Just(Edit::ControlPlanes(CONTROL_PLANES[3..].into())),
        2 => subsequence(&CONTROL_PLANES[..], 1..=5).prop_map(Edit::ControlPlanes),
        3 => subsequence(&WORKERS[..], 0..=5).prop_map(Edit::Workers),
    ]
}

fn rolling_edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        6 => (select(&[0, 1, 1, 1, 2, 4, -1][..]), 0..=NEWEST_PATCH).prop_map(|(minors, patch)| Edit::Version(minors, patch)),
        2 => any::<bool>().prop_map(Edit::Trial),
        3 => (component(), select(&[1, 2, 3, FATAL][..])).prop_map(|(component, settings)| Edit::Settings(component, settings)),
        1 => (1..=3u32).prop_map(Edit::MaxUnavailable),
        1 => (0..4u32).prop_map(Edit::Taints),
    ]
}

fn mishap() -> impl Strategy<Value = Option<(u32, Mishap)>> {
    let mishap =
        prop_oneof![3 => Just(Mishap::Kill), 1 => Just(Mishap::FailStep), 2 => fault().prop_map(Mishap::Suffer)];
    proptest::option::weighted(0.7, (prop_oneof![0..30u32, 0..120u32, 0..400u32], mishap))
}

fn run() -> impl Strategy<Value = Event> {
    let reboot = subsequence(names().collect::<Vec<_>>(), 1..10).prop_map(Command::Reboot);
    let command = prop_oneof![8 => Just(Command::Apply), 1 => reboot, 1 => Just(Command::Rollback)];
    (command, any::<u8>(), mishap()).prop_map(|(command, seed, mishap)| Event::Run(command, seed, mishap))
}

fn life(edit: impl Strategy<Value = Edit> + 'static) -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        7 => edit.prop_map(Event::Edit),
        7 => run(),
        4 => fault().prop_map(Event::Suffer),
        1 => host().prop_map(Event::BringBack),
        1 => host().prop_map(Event::BindVolume),
        1 => prop_oneof![host().prop_map(Event::Cordon), Just(Event::LetTimePass)],
    ];
    vec(event, 1..14)
}

fn start() -> impl Strategy<Value = (Provider, File)> {
    let size = (select(&[1, 3, 3, 3, 5][..]), 0..=4usize, 1..=3u32);
    let options = (
        any::<(bool, bool)>(),
        prop::bool::weighted(0.2),
        select(&[Provider::Ssh, Provider::Ssh, Provider::Local][..]),
    );
    (size, 31..=33u32, 0..=NEWEST_PATCH, options).prop_map(
        |(size, minor, patch, ((hooks, addons), external_etcd, provider))| {
            (
                provider,
                File {
                    max_unavailable: size.2,
                    hooks,
                    addons,
                    external_etcd,
                    ..File::new(size.0, size.1, kubernetes(minor, patch))
                },
            )
        },
    )
}

fn edit(file: &mut File, edit: Edit) {
    match edit {
        Edit::ControlPlanes(hosts) => file.control_planes = hosts,
        Edit::Workers(hosts) => file.workers = hosts,
        Edit::MaxUnavailable(count) => file.max_unavailable = count,
        Edit::Version(minors, patch) => {
            file.version = Version::new(1, file.version.minor.saturating_add_signed(minors).min(36), patch);
        }
        Edit::Trial(trial) => file.trial = trial,
        // The agent has no settings that a user could get wrong.
        Edit::Settings(Component::Agent, FATAL) => {}
        Edit::Settings(component, settings) => _ = file.settings.insert(component, settings),
        Edit::Taints(taints) => file.taints = taints,
    }
}

fn live(cluster: &mut Simulation, events: Vec<Event>) {
    for event in events {
        match event {
            Event::Edit(change) => edit(&mut cluster.file, change),
            Event::Suffer(fault) => cluster.suffer(fault),
            Event::BringBack(name) => cluster.bring_back(name),
            Event::BindVolume(name) => cluster.bind_volume(name),
            Event::Cordon(name) => cluster.cordon(name),
            Event::LetTimePass => cluster.let_time_pass(),
            Event::Run(command, seed, mishap) => {
                let mut moves = 0..;
                cluster
                    .run(&command, seed, |_, _| mishap.filter(|(at, _)| moves.next() == Some(*at)).map(|(_, it)| it));
            }
        }
    }
}

fn config(cases: u32) -> ProptestConfig {
    let config = ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 2000,
        ..Default::default()
    };
    proptest::test_runner::contextualize_config(config)
}

/// Kills the command at its first move, then in a copy of the cluster at its second, and so on to its end.
fn survives_every_kill(before: &Simulation, command: &Command) {
    for kill_at in 0.. {
        let (mut cluster, mut moves) = (before.clone(), 0..);
        let outcome = cluster.run(command, 1, |step, _| {
            let counts = !matches!(step.action, Action::Stage { .. } | Action::Gate);
            (counts && moves.next() == Some(kill_at)).then_some(Mishap::Kill)
        });
        if outcome == Outcome::Done {
            return assert!(kill_at > 0, "there was nothing to do");
        }
        assert_eq!(outcome, Outcome::Killed);
        cluster.let_time_pass();
        assert_eq!(cluster.run(command, 2, |_, _| None), Outcome::Done, "killed at move {kill_at}");
    }
}

#[test]
fn the_same_command_finishes_a_creation_that_was_killed_anywhere() {
    survives_every_kill(&Simulation::new(Provider::Local, File::new(3, 1, kubernetes(33, 2))), &Command::Apply);
}

#[test]
fn the_same_command_finishes_an_upgrade_that_was_killed_anywhere() {
    let mut cluster = Simulation::created(Provider::Ssh, File::new(3, 1, kubernetes(33, 2)));
    cluster.file.version = kubernetes(34, 2);
    survives_every_kill(&cluster, &Command::Apply);
}

#[test]
fn the_same_command_finishes_a_replacement_that_was_killed_anywhere() {
    let mut cluster = Simulation::created(Provider::Ssh, File::new(1, 1, kubernetes(33, 2)));
    (cluster.file.control_planes, cluster.file.workers) = (vec!["cp-2"], vec!["web-2"]);
    survives_every_kill(&cluster, &Command::Apply);
}

#[test]
fn the_same_command_finishes_a_reboot_that_was_killed_anywhere() {
    let cluster = Simulation::created(Provider::Ssh, File::new(3, 1, kubernetes(33, 2)));
    survives_every_kill(&cluster, &Command::Reboot(names().collect()));
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn a_troubled_founding_ends_in_one_cluster(
        (provider, file) in start(),
        first in (any::<u8>(), 0..150u32, prop_oneof![Just(Mishap::Kill), Just(Mishap::FailStep)]),
        events in life(prop_oneof![membership_edit(), rolling_edit()]),
        (seed, gives_up) in any::<(u8, bool)>(),
    ) {
        let mut cluster = Simulation::new(provider, file);
        live(&mut cluster, vec![Event::Run(Command::Apply, first.0, Some((first.1, first.2)))]);
        live(&mut cluster, events);
        cluster.persevere(seed, gives_up);
    }

    #[test]
    fn membership_changes_are_safe_and_converge(
        (provider, file) in start(),
        events in life(membership_edit()),
        (seed, gives_up) in any::<(u8, bool)>(),
    ) {
        let mut cluster = Simulation::created(provider, file);
        live(&mut cluster, events);
        cluster.persevere(seed, gives_up);
    }

    #[test]
    fn rolls_are_safe_and_converge((provider, file) in start(), events in life(rolling_edit()), (seed, gives_up) in any::<(u8, bool)>()) {
        let mut cluster = Simulation::created(provider, file);
        live(&mut cluster, events);
        cluster.persevere(seed, gives_up);
    }

    #[test]
    fn anything_may_follow_an_interrupted_upgrade(
        (provider, file) in start(),
        (minors, killed_at) in (1..=3i32, 0..300u32),
        events in life(prop_oneof![membership_edit(), rolling_edit()]),
        (seed, gives_up) in any::<(u8, bool)>(),
    ) {
        let mut cluster = Simulation::created(provider, file);
        let upgrade = Event::Edit(Edit::Version(minors, NEWEST_PATCH));
        live(&mut cluster, vec![upgrade, Event::Run(Command::Apply, seed, Some((killed_at, Mishap::Kill)))]);
        live(&mut cluster, events);
        cluster.persevere(seed, gives_up);
    }
}
