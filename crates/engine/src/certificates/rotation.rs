//! A rotation is intent in the record. The loop rolls each stage out, and then takes the one step that is here.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_pki::{Part, Rotation, SigningKey, Stage};
use skeg_protocol::ServiceState;
use skeg_protocol::certificates::TokenHolders;
use skeg_render::Member;
use skeg_spec::Component;

use super::objects;
use crate::commands::merge_kubeconfig;
use crate::machines::Seen;
use crate::run::{Run, Subject};
use crate::survey::Survey;
use crate::{Engine, Outcome, refuse, verify};

const SECRETS: &str = "/registry/secrets/";
/// A Secret may hold a mebibyte.
const PAGE: usize = 32;

impl Engine {
    /// Replaces these keys, or finishes the rotation that is replacing them.
    pub async fn rotate(&self, name: &str, parts: BTreeSet<Part>, grace: Duration) -> Result<Outcome> {
        self.change(Subject::Name(name), async |run, mut opening| {
            let record = &mut opening.record;
            match &mut record.rotation {
                Some(open) if parts.is_subset(&open.parts) => open.grace = grace,
                Some(open) => refuse!("{open}; finish it first, with the same command or with `skeg apply`"),
                None if !record.founded => refuse!("`{name}` has not been founded yet; finish that first"),
                None => {
                    self.ui.confirm(&consequences(name, &parts))?;
                    record.rotation = Some(Rotation::begin(&mut record.keys, parts, grace)?);
                }
            }
            run.converge(opening).await
        })
        .await
    }
}

fn consequences(name: &str, parts: &BTreeSet<Part>) -> String {
    let ends = parts.iter().filter_map(|part| match part {
        Part::Ca => Some(", and ends every kubeconfig that has been given out"),
        Part::ServiceAccount => Some(", and ends every token that is kept outside the cluster"),
        Part::Encryption => None,
    });
    format!("this restarts components of `{name}` three times{}", ends.collect::<String>())
}

impl Survey {
    /// A kubelet keeps its pods' tokens for most of an hour, unless it restarts after every API server has the new key.
    pub(crate) fn keeps_old_tokens(&self, seen: &Seen, component: Component) -> bool {
        let age = |seen: &Seen, component| {
            let ServiceState { started, .. } = seen.observation.services.get(&component)?;
            Some(seen.observation.facts.clock - (*started)?)
        };
        let hosted = self.hosted.as_ref().and_then(crate::hosted::View::youngest_api_server);
        let youngest_server =
            || self.working().filter_map(|(_, seen)| age(seen, Component::ApiServer)).min().or(hosted);
        component == Component::Kubelet
            && self.record.rotation.as_ref().is_some_and(|open| open.is_at(Stage::Signing, Part::ServiceAccount))
            && age(seen, component) > youngest_server()
    }
}

impl Run<'_> {
    /// Every node has taken up the present stage. This does what else the next one rests on, and records that one.
    pub(crate) async fn advance_rotation(&self, survey: &Survey) -> Result<()> {
        let (engine, api, keys) = (self.engine, survey.control_plane.api(), &survey.record.keys);
        let rotation = survey.record.rotation.as_ref().context("no rotation is open")?;
        verify::verify(self, survey).await?;
        let secrets = async {
            if rotation.is_at(Stage::Signing, Part::Encryption) {
                engine.step(None, "encrypt every Secret anew", objects::rewrite_secrets(&api)).await?;
                check_stored_secrets(survey).await?;
            }
            Ok(())
        };
        let tokens = async {
            if rotation.is_at(Stage::Signing, Part::ServiceAccount) {
                objects::reissue_stored_tokens(&api).await?;
                engine.step(None, "wait until pods have new tokens", self.await_tokens(survey)).await?;
                let what = format!("give programs {} s to read their new tokens", rotation.grace.as_secs());
                engine.step(None, what, futures::FutureExt::map(tokio::time::sleep(rotation.grace), Ok)).await?;
            }
            anyhow::Ok(())
        };
        tokio::try_join!(secrets, tokens)?;
        if rotation.is_at(Stage::Retiring, Part::Ca) {
            objects::forget_retired_authorities(&api, keys).await?;
        }
        self.update(|record| record.rotation = record.rotation.take().and_then(|it| it.advance(&mut record.keys)))
            .await?;
        // If the run is cut short, the user's context still works.
        merge_kubeconfig(&self.saved().await?).await.map(drop)
    }

    async fn await_tokens(&self, survey: &Survey) -> Result<()> {
        let old = survey.record.keys.service_account[1..].iter().map(SigningKey::id).collect::<Result<Vec<_>>>()?;
        let missing = async |member: &Member| {
            let connection = self.machines.connect(&survey.record.machine(member)).await?;
            let pods = connection.call(TokenHolders { key_ids: old.clone() }).await?;
            let node = &member.name;
            Ok(pods.first().map(|pod| format!("pod `{pod}` on `{node}` still has its old token; delete it, or wait")))
        };
        let wait = |member| skeg_kube::poll(self.engine.options.timeout, move || missing(member));
        try_join_all(survey.working().map(|(member, _)| wait(member))).await.map(drop)
    }
}

/// Asks etcd itself, since a Secret that kept an old key would be lost with it.
async fn check_stored_secrets(survey: &Survey) -> Result<()> {
    if survey.record.spec().control_plane.external_etcd.is_some() {
        return Ok(());
    }
    let control_plane = &survey.control_plane;
    let node = &match &survey.hosted {
        Some(_) => skeg_providers::Machine { name: survey.any_etcd_member().await?.0, ..Default::default() },
        None => control_plane.etcd_others(None).await?.0.clone(),
    };
    let new = format!("k8s:enc:secretbox:v1:{}:", survey.record.keys.encryption[0].name);
    let mut from = SECRETS.as_bytes().to_vec();
    let end = BASE64_STANDARD.encode(SECRETS.replace("s/", "s0"));
    loop {
        let range = json!({"key": BASE64_STANDARD.encode(&from), "range_end": end, "limit": PAGE});
        let page: Value = control_plane.etcd(node, "kv/range", range).await?;
        for stored in page["kvs"].as_array().into_iter().flatten() {
            let field = |name: &str| BASE64_STANDARD.decode(stored[name].as_str().unwrap_or_default());
            let (key, value) = (field("key")?, field("value")?);
            let is_old = !value.starts_with(new.as_bytes());
            ensure!(!is_old, "{} is still encrypted with an old key, which is kept", String::from_utf8_lossy(&key));
            from = [key, vec![0]].concat();
        }
        if page["more"] != true {
            return Ok(());
        }
    }
}
