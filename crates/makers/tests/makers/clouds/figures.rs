//! What the number of machines costs, where every call takes two seconds.

use std::time::{Duration, Instant};

use super::emulated::{Aws, Hetzner, Service};
use super::{Site, create, delete, with_disk};
use crate::contract::closed;

async fn measure<S: Service>(site: Site<S>) {
    site.cloud.state().delay = Duration::from_secs(2);
    let mut times = Vec::new();
    for machines in [5, 50] {
        let mut client = site.client(machines - 1);
        client.timeout = Duration::from_secs(300);
        let began = Instant::now();
        create(&client, &with_disk()).await.unwrap();
        let (made, calls) = (began.elapsed().as_secs_f64(), site.cloud.state().exchanges.drain(..).count());
        assert_eq!(site.running().len(), machines as usize);
        delete(&client).await.unwrap();
        let (deleted, more) = (began.elapsed().as_secs_f64() - made, site.cloud.state().exchanges.drain(..).count());
        let name = S::PROVIDER;
        println!(
            "{name}, {machines} machines: made in {made:.1} s, {calls} calls; deleted in {deleted:.1} s, {more} calls"
        );
        times.push([made, deleted]);
    }
    println!("50 against 5: making {:.2}, deleting {:.2}", times[1][0] / times[0][0], times[1][1] / times[0][1]);
}

#[test]
#[ignore = "a measurement"]
fn fifty_machines_against_five_on_hetzner() {
    closed(async || measure(Site::<Hetzner>::new()).await);
}

#[test]
#[ignore = "a measurement"]
fn fifty_machines_against_five_on_aws() {
    closed(async || {
        let site = Site::<Aws>::new();
        site.cloud.state().service.page_size = 1000;
        measure(site).await;
    });
}
