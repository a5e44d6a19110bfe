//! k0s's Helm extension, whose charts become add-ons.

use std::collections::HashMap;

use crate::draft::{Out, map};
use crate::settings::addons;
use crate::source::Node;

pub fn convert(spec: &mut Out, helm: &Node) {
    helm.get("concurrencyLevel").leave("add-ons are applied one after another");
    let listed = helm.get("repositories");
    listed.otherwise("an add-on has only the URL of its repository; `helm registry login` keeps a login");
    let repositories: HashMap<_, _> =
        listed.items().iter().filter_map(|it| Some((it.get("name").read()?.to_owned(), it))).collect();

    let mut charts = helm.get("charts").items().to_vec();
    charts
        .sort_by_cached_key(|chart| chart.get("order").text().and_then(|order| order.parse::<i64>().ok()).unwrap_or(0));
    for source in &charts {
        let (name, reference) = (source.get("name"), source.get("chartname"));
        let (Some(release), Some(text)) = (name.read(), reference.text()) else {
            source.leave("a chart needs a `name` and a `chartname`");
            continue;
        };
        let (repository, chart_name) = text.rsplit_once('/').unwrap_or(("", text));
        let chart = match repositories.get(repository) {
            Some(known) => {
                known.get("name").take();
                addons::chart(source, known.get("url"), chart_name)
            }
            None if text.starts_with("oci://") => addons::chart(source, repository, chart_name),
            None if text.starts_with("http") => Some(map! {"url": text}),
            None if text.starts_with('/') => {
                reference.remark("skeg reads this on the machine where it runs, not on the hosts");
                Some(map! {"path": text})
            }
            None => {
                source.leave("its repository is not among `repositories`");
                None
            }
        };
        let Some(chart) = chart else { continue };
        let mut addon = map! {"name": &name, "namespace": source.get("namespace"), "chart": chart};
        source.get("values").yaml().iter().for_each(|values| addons::values(&mut addon, release, values));
        source.otherwise("an add-on has no such field; if it is one of the chart's values, indent it under `values`");
        source.get("timeout").leave("`--timeout` bounds each of skeg's waits");
        addons::add_chart(spec, source, addon, chart_name);
    }
}
