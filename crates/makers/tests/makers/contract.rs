//! What every maker must do, and the means to test one.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_makers::{Client, Found, Maker, Order, UserData};
use skeg_pki::SshKey;
use skeg_spec::{Role, Spec};

/// Starts the current test again with loopback alone, an empty home, and a process tree that ends with it.
pub fn closed(test: impl AsyncFnOnce()) {
    if std::env::var_os("MAKERS_CLOSED").is_some() {
        skeg_pki::install_tls_provider();
        return tokio::runtime::Runtime::new().unwrap().block_on(test());
    }
    let home = tempfile::tempdir().unwrap();
    let output = Command::new("unshare")
        .args([
            "--net",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-ec",
            "ip link set lo up; \"$@\"",
            "sh",
        ])
        .arg(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"])
        .env_clear()
        .envs(std::env::vars().filter(|(name, _)| name.starts_with("SKEG_")))
        .env("MAKERS_CLOSED", "1")
        .env("HOME", home.path())
        .env("PATH", format!("{}/bin:{}", home.path().display(), std::env::var("PATH").unwrap()))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    print!("{}", printed.replace("test result", "inner result"));
    assert!(printed.contains("test result: ok. 1 passed"), "the test failed in its closed network");
}

/// `id` is padded to the length of a real one.
pub fn client(name: &str, id: &str, spec: Value) -> Client {
    Client {
        name: name.into(),
        id: format!("{id:0<32}"),
        spec: serde_json::from_value::<Spec>(spec).unwrap(),
        artifacts: skeg_artifacts::Artifacts::new(std::env::temp_dir().join("skeg-makers-test"), Arc::new(drop)),
        timeout: Duration::from_secs(60),
        notify: Arc::new(|line| println!("{line}")),
    }
}

/// For the machine of that slot. The first is a control plane.
pub fn order(client: &Client, slot: u32, settings: &Value) -> Order {
    let (role, pool) = if slot == 0 { (Role::ControlPlane, "control-plane") } else { (Role::Worker, "general") };
    let (name, place) = (format!("{}-{pool}-{}", client.name, slot.max(1)), slot.max(1));
    let host_key = &SshKey::derive(&client.id.as_str().into(), &name);
    let login_key = &SshKey::derive(&client.id.as_str().into(), "login").public;
    let user_data = UserData { hostname: &name, login_key, host_key, authorized_keys: &[], own: None }.render();
    let (token, settings) = (format!("{}{slot:04}", client.id), serde_json::from_value(settings.clone()).unwrap());
    Order { name, role, pool: pool.into(), place, slot, token, settings, user_data }
}

async fn names(maker: &dyn Maker) -> Vec<(String, bool)> {
    let mut found: Vec<_> = maker.list().await.unwrap().into_iter().map(|it| (it.name, it.running)).collect();
    found.sort();
    found
}

/// `provider` is the file's, and `settings` a machine's, with an extra disk. `account` tells all that the service holds.
pub async fn holds(provider: Value, settings: Value, account: impl AsyncFn() -> Value) {
    let spec = json!({"provider": provider});
    let open = async |client: &Client| skeg_makers::open(client.clone()).await.unwrap();
    let neighbour = client("neighbour", "b", spec.clone());
    let theirs = open(&neighbour).await;
    let blank = account().await;
    theirs.prepare().await.unwrap();
    theirs.make(&order(&neighbour, 0, &settings)).await.unwrap();
    let before = account().await;

    let ours = client("ours", "a", spec.clone());
    let maker = open(&ours).await;
    assert_eq!((maker.list().await.unwrap(), maker.holdings().await.unwrap()), (Vec::new(), Vec::new()));
    assert_eq!(account().await, before, "looking changed something");
    let front = maker.prepare().await.unwrap();
    assert!(front.endpoint.is_some() || front.virtual_ip.is_some());
    let shared = maker.holdings().await.unwrap();
    assert!(shared.iter().all(|holding| holding.shared));
    let orders: Vec<_> = (0..3).map(|slot| order(&ours, slot, &settings)).collect();
    let made = try_join_all(orders.iter().map(|order| maker.make(order))).await.unwrap();
    let is_usable =
        |(found, order): (&Found, &Order)| found.name == order.name && found.running && found.address.is_some();
    assert!(made.iter().zip(&orders).all(is_usable), "{made:?}");
    let all = |first_runs| {
        vec![(orders[0].name.clone(), first_runs), (orders[1].name.clone(), true), (orders[2].name.clone(), true)]
    };
    assert_eq!(names(&*maker).await, all(true));

    // A later run knows nothing but the cluster's ID.
    let (maker, whole) = (open(&ours).await, account().await);
    assert_eq!(maker.prepare().await.unwrap(), front);
    assert_eq!(maker.make(&orders[0]).await.unwrap(), made[0]);
    assert_eq!(account().await, whole, "repeating changed something");

    // Another cluster of the same name takes over nothing, whether or not it can be made.
    let twin = client("ours", "c", spec);
    let impostor = open(&twin).await;
    if impostor.prepare().await.is_ok() {
        _ = impostor.make(&order(&twin, 0, &settings)).await;
    }
    impostor.destroy(&orders[1].name).await.unwrap();
    impostor.release().await.unwrap();
    assert_eq!(account().await, whole, "a namesake changed something");

    if maker.objection_to_stopping().is_none() {
        let maker = open(&ours).await;
        for _ in 0..2 {
            maker.power_off(&orders[0].name).await.unwrap();
        }
        assert_eq!(names(&*maker).await, all(false));
        for _ in 0..2 {
            assert_eq!(maker.power_on(&orders[0].name).await.unwrap().node_addresses, made[0].node_addresses);
        }
    }

    let maker = open(&ours).await;
    for _ in 0..2 {
        maker.withdraw(&orders[0].name).await.unwrap();
        maker.destroy(&orders[0].name).await.unwrap();
    }
    assert_eq!(names(&*maker).await, all(true)[1..]);
    let holdings = maker.holdings().await.unwrap();
    assert!(shared.iter().all(|holding| holdings.contains(holding)));
    assert!(!holdings.iter().any(|holding| holding.name.contains(&orders[0].name)), "{holdings:?}");
    for _ in 0..2 {
        open(&ours).await.release().await.unwrap();
    }
    assert_eq!(account().await, before);
    theirs.release().await.unwrap();
    assert_eq!(account().await, blank);
}
