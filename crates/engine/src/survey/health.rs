//! What a node's report says of one service.

use skeg_plan::{Health, Level};
use skeg_protocol::{Observation, ServiceState};
use skeg_spec::Component;

/// How long a service may take to get healthy before it counts as failing, in milliseconds.
const STARTING: i64 = 60_000;

pub(crate) fn health(state: &ServiceState, clock: i64) -> Health {
    match state.started {
        _ if state.healthy => Health::Healthy,
        None if state.restarts == 0 => Health::Stopped,
        Some(started) if clock - started < STARTING && state.restarts < 3 => Health::Starting,
        _ => Health::Failing,
    }
}

/// Whether its certificates may be unusable though its probe passes: half replaced by a killed run, or expired.
pub(super) fn is_suspect(observation: &Observation, component: Component) -> bool {
    observation.services.get(&component).is_some_and(|state| {
        let has_expired = |certificate: &skeg_pki::Certificate| certificate.not_after <= observation.facts.clock / 1000;
        state.fingerprint.is_none() || state.certificates.values().any(has_expired)
    })
}

pub(crate) fn level(state: &ServiceState) -> Level {
    Level { version: state.version, emulates: state.emulates }
}

pub(crate) fn is_healthy(observation: &Observation, component: Component) -> bool {
    observation.services.get(&component).is_some_and(|state| state.healthy)
        || (component == Component::Etcd && observation.etcd_pod_healthy)
}
