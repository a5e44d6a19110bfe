//! The difference between the add-ons and the cluster.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use skeg_addons::Prepared;
use skeg_kube::{Api, Id, Kinds, changed_fields, has_failed, in_parallel, plainly_holds, reason, refusal};
use skeg_protocol::sha256;
use skeg_spec::Phase;

use super::hooks::Moment;
use super::inventory::{Inventory, Rendering, is_inventory};
use super::prune::Pruning;
use super::wanted::{DIGEST, Source, Wanted, annotation, owner};
use super::{ObjectChange, Pending, Verb};
use crate::refuse;
use crate::survey::Survey;

#[derive(Default)]
pub(super) struct Comparison {
    pub kinds: Kinds,
    /// One for each add-on, in their order.
    pub work: Vec<Work>,
    pub pruning: Pruning,
}

pub(super) struct Work {
    name: String,
    phase: Phase,
    pub wanted: Vec<Wanted>,
    /// By place in `wanted`.
    pub changes: BTreeMap<usize, Change>,
    /// The add-on's namespace, if it has to be made.
    pub namespace: Option<Value>,
    /// Of all that is wanted.
    pub digest: String,
    /// The last one, with all that is wanted added.
    pub inventory: Inventory,
}

pub(super) struct Change {
    pub verb: Verb,
    fields: Vec<String>,
    /// Why the server would not take it as things are. An earlier add-on may put that right.
    objection: Option<String>,
}

impl Change {
    fn plain(verb: Verb) -> Self {
        Self { verb, fields: Vec::new(), objection: None }
    }
}

impl Comparison {
    /// With no `api`, the cluster is taken to be empty.
    pub async fn new(sources: &[Source], survey: &Survey, api: Option<&Api>) -> Result<Self> {
        let mut inventories = if let Some(api) = api { Inventory::all(api).await? } else { BTreeMap::new() };
        if sources.is_empty() && inventories.is_empty() {
            return Ok(Self::default());
        }
        let last = |source: &Source| inventories.get(&source.addon.name).and_then(|last| last.chart.as_ref());
        let drafts = try_join_all(sources.iter().map(|source| source.draft(last(source)))).await?;
        let all =
            || sources.iter().zip(&drafts).flat_map(|(source, draft)| draft.objects.iter().map(move |it| (source, it)));
        let namespaces: Vec<_> =
            sources.iter().map(|source| source.addon.namespace.as_deref().map(namespace)).collect();
        let (mut kinds, mut live) = (Kinds::default(), HashMap::new());
        if let Some(api) = api {
            let named: Vec<_> =
                all().map(|(_, object)| object).chain(namespaces.iter().flatten()).map(Id::of).collect();
            api.discover(&mut kinds, named.iter().chain(inventories.values().flat_map(|last| &last.objects))).await?;
        }
        kinds.expect(all().map(|(_, object)| object));
        if let Some(api) = api {
            let ids = all().map(|(source, object)| source.id(&kinds, object));
            let ids: HashSet<_> = ids.chain(namespaces.iter().flatten().map(Id::of)).collect();
            live = api.read(&kinds, &ids).await?;
        }

        // The scope of a kind may have become known since its objects were listed.
        for id in inventories.values_mut().flat_map(|inventory| &mut inventory.objects) {
            *id = kinds.place(id.clone(), "default");
        }
        let mut work = Vec::new();
        for ((source, draft), namespace) in sources.iter().zip(drafts).zip(namespaces) {
            let inventory = inventories.get(&source.addon.name).cloned().unwrap_or_default();
            let objects =
                source.steady(draft, &kinds, inventory.chart.as_ref().map_or(&[], |last| &last.objects), &live);
            let namespace = namespace.filter(|namespace| !live.contains_key(&Id::of(namespace)));
            work.push(Work::new(source, &kinds, objects, inventory, namespace));
        }
        // Where no node answers there is no DNS image to render, and the plan says so.
        let own = [survey.objects(Phase::Early)?, survey.objects(Phase::Late).unwrap_or_default()].concat();
        let own: Vec<_> = own.iter().map(|object| kinds.place(Id::of(object), "default")).collect();
        settle_claims(&mut work, &own)?;
        for (work, source) in work.iter_mut().zip(sources) {
            work.list_wanted();
            work.compare(source, api, &kinds, &live).await?;
        }
        let mut pruning = Pruning::default();
        if let Some(api) = api {
            let kept =
                work.iter().map(|work| (work.name.clone(), work.wanted.iter().map(|it| it.id.clone()).collect()));
            pruning = Pruning::new(api, &mut kinds, &inventories, kept.collect()).await?;
        }
        Ok(Self { kinds, work, pruning })
    }

    pub fn pending(&self) -> Pending {
        let mut pending = Pending::default();
        for work in self.work.iter().filter(|work| work.is_due()) {
            let (addon, phase) = (&work.name, work.phase);
            let change = |verb, object, fields| ObjectChange {
                addon: addon.clone(),
                phase,
                verb,
                object,
                fields,
                destroys_data: false,
            };
            let hooks = |moment| work.hooks(moment).map(|hook| change(Verb::Run, hook.id.clone(), Vec::new()));
            let namespace = work.namespace.iter().map(|namespace| change(Verb::Create, Id::of(namespace), Vec::new()));
            let objects = work
                .changes
                .iter()
                .map(|(&place, it)| change(it.verb, work.wanted[place].id.clone(), it.fields.clone()));
            pending.changes.extend(namespace.chain(hooks(Moment::Before)).chain(objects).chain(hooks(Moment::After)));
            pending.phases.insert(phase);
            let objections = work.changes.iter().filter_map(|(&place, change)| {
                let (id, why) = (&work.wanted[place].id, change.objection.as_ref()?);
                Some(format!("as things are, the API server would refuse {id} of add-on `{addon}`: {why:.400}"))
            });
            pending.notes.extend(objections);
            pending.notes.extend(
                work.inventory.unfinished.then(|| format!("the last apply of add-on `{addon}` did not finish")),
            );
        }
        pending.phases.extend(self.pruning.is_due().then_some(Phase::Late));
        pending.changes.extend(self.pruning.changes());
        pending
    }
}

fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Gives each object one owner. A repeat that says the same is dropped, and any other is refused.
fn settle_claims(work: &mut [Work], own: &[Id]) -> Result<()> {
    let own: HashSet<_> = own.iter().map(Id::key).collect();
    let (mut claims, mut repeats) = (HashMap::new(), HashSet::new());
    for (number, Work { name, wanted, .. }) in work.iter().enumerate() {
        for (place, Wanted { id, object, hook }) in wanted.iter().enumerate() {
            if own.contains(&id.key()) || is_inventory(id) || id.built_in_kind() == Some("Node") {
                refuse!(
                    "add-on `{name}` has {id}, which skeg manages; use the cluster file's own fields, or `omit` it"
                );
            }
            let digest = annotation(object, DIGEST);
            match *claims.entry(id.key()).or_insert((name, place, digest)) {
                (first, first_place, _) if (first, first_place) == (name, place) => {}
                // A chart may have a hook for each of several events under one name.
                (first, ..) if first == name && hook.is_some() => {}
                (.., same) if same == digest => _ = repeats.insert((number, place)),
                (first, ..) if first == name => refuse!("add-on `{name}` has {id} twice, in different forms"),
                (first, ..) => refuse!("add-ons `{first}` and `{name}` both have {id}, in different forms"),
            }
        }
    }
    for (number, work) in work.iter_mut().enumerate() {
        let mut places = 0..;
        work.wanted.retain(|_| places.next().is_some_and(|place| !repeats.contains(&(number, place))));
        let has_own = |namespace: &mut Value| work.wanted.iter().any(|it| it.id == Id::of(namespace));
        work.namespace.take_if(has_own);
    }
    Ok(())
}

impl Work {
    fn new(
        source: &Source,
        kinds: &Kinds,
        objects: Vec<Value>,
        mut inventory: Inventory,
        namespace: Option<Value>,
    ) -> Self {
        let addon = &source.addon;
        inventory.chart =
            addon.fingerprint.clone().map(|fingerprint| Rendering { fingerprint, objects: objects.clone() });
        let wanted: Vec<_> = objects.into_iter().map(|object| source.wanted(kinds, object)).collect();
        let digest = sha256(wanted.iter().filter_map(|it| annotation(&it.object, DIGEST)).collect::<String>());
        Self {
            name: addon.name.clone(),
            phase: addon.phase,
            wanted,
            changes: BTreeMap::new(),
            namespace,
            digest,
            inventory,
        }
    }

    fn list_wanted(&mut self) {
        let mut listed: HashSet<_> = self.inventory.objects.iter().cloned().collect();
        let ids = self.wanted.iter().map(|wanted| wanted.id.clone());
        self.inventory.objects.extend(ids.filter(|id| listed.insert(id.clone())));
    }

    async fn compare(
        &mut self,
        source: &Source,
        api: Option<&Api>,
        kinds: &Kinds,
        live: &HashMap<Id, Value>,
    ) -> Result<()> {
        let (is_settled, unfinished) = (!self.has_new_objects(), self.inventory.unfinished);
        let objects = self.wanted.iter().enumerate().filter(|(_, wanted)| wanted.hook.is_none());
        let comparisons = objects.map(|(place, wanted)| async move {
            let expires = wanted.id.kind == "Job" && wanted.object["spec"]["ttlSecondsAfterFinished"].is_number();
            let change = match api.zip(live.get(&wanted.id)) {
                Some((_, live)) if is_spent(&wanted.id, live, unfinished) => Some(Change::plain(Verb::Replace)),
                Some((api, live)) => difference(api, kinds, &source.addon, wanted, live).await,
                None => (!is_settled || !expires).then(|| Change::plain(Verb::Create)),
            };
            Ok(change.map(|change| (place, change)))
        });
        self.changes = in_parallel(comparisons.collect::<Vec<_>>()).await?.into_iter().flatten().collect();
        Ok(())
    }

    fn has_new_objects(&self) -> bool {
        self.inventory.settled.as_ref() != Some(&self.digest)
    }

    pub fn is_due(&self) -> bool {
        self.has_new_objects() || self.inventory.unfinished || !self.changes.is_empty() || self.namespace.is_some()
    }

    /// Those to run, in Helm's order. Undoing somebody's edit is no upgrade, and runs none.
    pub fn hooks(&self, moment: Moment) -> impl Iterator<Item = &Wanted> {
        let is_install = self.inventory.settled.is_none();
        let runs = |wanted: &&Wanted| wanted.hook.as_ref().is_some_and(|hook| hook.runs(moment, is_install));
        let mut hooks: Vec<_> = self.wanted.iter().filter(runs).filter(|_| self.has_new_objects()).collect();
        hooks.sort_by_key(|it| (it.hook.as_ref().map(|hook| hook.weight), super::apply::Wave::of(&it.id), &it.id.name));
        hooks.into_iter()
    }
}

/// Whether an object is on its way out, or is a Job whose failure ended the last apply.
fn is_spent(id: &Id, live: &Value, unfinished: bool) -> bool {
    live["metadata"]["deletionTimestamp"].is_string() || (unfinished && id.kind == "Job" && has_failed(id, live))
}

async fn difference(api: &Api, kinds: &Kinds, addon: &Prepared, wanted: &Wanted, live: &Value) -> Option<Change> {
    let verb = if owner(live) == Some(&addon.name) { Verb::Change } else { Verb::Adopt };
    if plainly_holds(live, &wanted.object) {
        return None;
    }
    let without_marks = |mut fields: Vec<String>| {
        fields.retain(|field| !field.starts_with("metadata.annotations.skeg.dev/"));
        fields
    };
    match api.rehearse(kinds, &wanted.id, &wanted.object).await {
        Ok(applied) => {
            let fields = Some(changed_fields(live, &applied)).filter(|fields| !fields.is_empty())?;
            Some(Change { verb, fields: without_marks(fields), objection: None })
        }
        Err(error) => {
            let is_fixed = refusal(&error).is_some_and(|status| status.message.contains("field is immutable"));
            Some(match wanted.id.built_in_kind() {
                Some("Job") if is_fixed => Change::plain(Verb::Replace),
                _ => Change { verb, fields: Vec::new(), objection: Some(addon.redact(reason(&error))) },
            })
        }
    }
}
