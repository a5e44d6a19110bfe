//! A management cluster as a store, held to what a folder and a bucket do.

#[path = "../../../../state/tests/state/contract.rs"]
mod contract;

use skeg_kube::Api;
use skeg_state::{Location, Shelf, Store};

use super::Fleet;

mod sandbox {
    pub fn fails_with<T: std::fmt::Debug>(result: anyhow::Result<T>, expected: &str) {
        assert!(result.as_ref().is_err_and(|error| format!("{error:#}").contains(expected)), "{result:?}");
    }
}

pub fn keeps_the_contract(fleet: &Fleet) {
    skeg_pki::install_tls_provider();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let api = Api::connect(Some(&fleet.kubeconfig), None).await.unwrap();
        let store = async |namespace: &str| {
            Store::open(&Location::Management(Shelf { api: api.clone(), namespace: namespace.into() })).await.unwrap()
        };
        contract::history_has_one_entry_a_run(&store("one").await).await;
        contract::one_of_many_gets_the_lock(&store("two").await).await;
        contract::documents_come_and_go(&store("three").await).await;
    });
}
