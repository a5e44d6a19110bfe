//! The cluster's objects in one namespace of the cluster that runs KubeVirt.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use http::Method;
use serde_json::{Value, json};
use skeg_kube::{Api, is_verdict, items, reason, refusal, unless};

use super::Kubevirt;
use super::objects::MACHINE_LABEL;
use crate::OWNER_LABEL;
use crate::retry::{Failure, until, with_backoff};

/// How long the API may fail or be out of reach.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq)]
pub struct Kind {
    pub name: &'static str,
    group: &'static str,
    plural: &'static str,
}

const KUBEVIRT: &str = "apis/kubevirt.io/v1";
const CDI: &str = "apis/cdi.kubevirt.io/v1beta1";
pub const MACHINE: Kind = Kind { name: "VirtualMachine", group: KUBEVIRT, plural: "virtualmachines" };
pub const INSTANCE: Kind = Kind { name: "VirtualMachineInstance", group: KUBEVIRT, plural: "virtualmachineinstances" };
pub const DISK: Kind = Kind { name: "DataVolume", group: CDI, plural: "datavolumes" };
pub const SOURCE: Kind = Kind { name: "DataSource", group: CDI, plural: "datasources" };
pub const CLAIM: Kind = Kind { name: "PersistentVolumeClaim", group: "api/v1", plural: "persistentvolumeclaims" };
pub const SECRET: Kind = Kind { name: "Secret", group: "api/v1", plural: "secrets" };
pub const SERVICE: Kind = Kind { name: "Service", group: "api/v1", plural: "services" };
pub const POD: Kind = Kind { name: "Pod", group: "api/v1", plural: "pods" };

impl Kind {
    pub fn within(self, namespace: &str) -> String {
        format!("/{}/namespaces/{namespace}/{}", self.group, self.plural)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn classify(error: Error) -> Failure {
    match refusal(&error) {
        Some(status) if status.code != 429 && (status.code < 500 || is_verdict(&status.message)) => {
            Failure::Final(error)
        }
        _ => Failure::passing(error),
    }
}

impl Kubevirt {
    /// Repeats one request while it fails in a way that may pass.
    pub(super) async fn call<'a, T, F>(&'a self, request: impl Fn(&'a Api) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        with_backoff(PATIENCE, || async { request(&self.api).await.map_err(classify) }).await
    }

    fn collection(&self, kind: Kind) -> String {
        kind.within(self.settings.namespace())
    }

    fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", self.collection(kind))
    }

    pub(super) fn failed(&self, verb: &str, kind: Kind, name: &str, error: &Error) -> Error {
        anyhow!("cannot {verb} the {} {}/{name}: {}", kind.name, self.settings.namespace(), reason(error))
    }

    /// A clone or a restored disk keeps the labels, but not the name.
    fn is_own(&self, kind: Kind, object: &Value) -> bool {
        let (labels, name) = (&object["metadata"]["labels"], name_of(object));
        let machine = text(&labels[MACHINE_LABEL]);
        labels[OWNER_LABEL] == self.client.id
            && match kind {
                MACHINE | INSTANCE => name == machine,
                SERVICE => name == self.service_name(),
                POD => true,
                _ => name.strip_prefix(machine).is_some_and(is_part),
            }
    }

    pub(super) async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        let path = self.path(kind, name);
        self.call(|api| api.get(&path)).await.map_err(|error| self.failed("read", kind, name, &error))
    }

    /// Fails if the name is taken by an object that is not the cluster's.
    pub(super) async fn get_own(&self, kind: Kind, name: &str) -> Result<Option<Value>> {
        let found = self.get(kind, name).await?;
        let (is_own, namespace) = (found.iter().all(|it| self.is_own(kind, it)), self.settings.namespace());
        ensure!(is_own, "the {} {namespace}/{name} is somebody else's", kind.name);
        Ok(found)
    }

    pub(super) async fn labelled(&self, kind: Kind, labels: &str) -> Result<Vec<Value>> {
        let path = self.collection(kind);
        let listed = unless(404, self.call(|api| api.list_labelled(&path, labels)).await);
        let listed = listed.map_err(|error| self.failed("list", kind, "*", &error))?;
        listed.with_context(|| format!("the cluster has no {}s; it needs KubeVirt and CDI", kind.name))
    }

    /// Those of one machine, or all.
    pub(super) async fn own(&self, kind: Kind, machine: Option<&str>) -> Result<Vec<Value>> {
        let of_machine = machine.map(|name| format!(",{MACHINE_LABEL}={name}")).unwrap_or_default();
        let mut objects = self.labelled(kind, &format!("{OWNER_LABEL}={}{of_machine}", self.client.id)).await?;
        objects.retain(|object| self.is_own(kind, object));
        Ok(objects)
    }

    /// Returns the object as the server has it, whether or not an earlier call made it.
    pub(super) async fn create(&self, kind: Kind, object: &Value) -> Result<Value> {
        let (path, name) = (self.collection(kind), name_of(object));
        let made = unless(409, self.call(|api| api.create(&path, object)).await);
        match made.map_err(|error| self.failed("make", kind, name, &error))? {
            Some(made) => Ok(made),
            None => {
                self.get_own(kind, name).await?.with_context(|| format!("the {} `{name}` has just gone", kind.name))
            }
        }
    }

    /// The UID makes it fail if another object has taken the name.
    pub(super) async fn change(&self, kind: Kind, object: &Value, mut patch: Value) -> Result<()> {
        let (name, path) = (name_of(object), self.path(kind, name_of(object)));
        patch["metadata"]["uid"] = object["metadata"]["uid"].clone();
        let changed = unless(404, self.call(|api| api.merge(&path, &patch)).await);
        changed.map(drop).map_err(|error| self.failed("change", kind, name, &error))
    }

    /// Returns once they are gone.
    pub(super) async fn remove(&self, kind: Kind, machine: Option<&str>) -> Result<()> {
        let delete = async |object: Value| {
            let (name, path) = (name_of(&object), self.path(kind, name_of(&object)));
            let options = json!({"preconditions": {"uid": object["metadata"]["uid"]}});
            let deleted =
                unless(404, self.call(|api| api.send(Method::DELETE, &path, "application/json", &options)).await);
            deleted.map_err(|error| self.failed("delete", kind, name, &error))
        };
        skeg_kube::in_parallel(self.own(kind, machine).await?.into_iter().map(delete)).await?;
        let look = async || match self.own(kind, machine).await?.first() {
            None => Ok(Ok(())),
            Some(left) => Ok(Err(self.what_holds(kind, left).await?)),
        };
        self.wait(&format!("each {} to go", kind.name), look).await
    }

    async fn what_holds(&self, kind: Kind, object: &Value) -> Result<String> {
        let name = name_of(object);
        let mut holders: Vec<_> = items(&object["metadata"]["finalizers"]).map(|it| text(it).to_owned()).collect();
        if kind == CLAIM {
            let mounts = |pod: &&Value| {
                items(&pod["spec"]["volumes"]).any(|it| it["persistentVolumeClaim"]["claimName"] == name)
            };
            holders.extend(
                self.labelled(POD, "").await?.iter().filter(mounts).map(|pod| format!("the pod `{}`", name_of(pod))),
            );
        }
        Ok(format!("`{name}` is held by {}", holders.join(" and ")))
    }

    /// `look` finds the thing, or says what stands in its way.
    pub(super) async fn wait<T, F>(&self, awaited: &str, look: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<Result<T, String>>>,
    {
        let obstacle = Mutex::new(None);
        let attempt = || async {
            *obstacle.lock().unwrap() = None;
            Ok(look().await?.map_err(|why| *obstacle.lock().unwrap() = Some(why)).ok())
        };
        let outcome = until(awaited, self.client.timeout, attempt).await;
        outcome.map_err(|error| {
            obstacle.into_inner().unwrap().map_or(anyhow!("{error:#}"), |why| anyhow!("{error}: {why}"))
        })
    }
}

/// Whether this is what [`super::objects::part_name`] adds to a machine's name.
fn is_part(ending: &str) -> bool {
    matches!(ending.split('-').collect::<Vec<_>>()[..], ["", token, _] if token.len() == 8)
}
