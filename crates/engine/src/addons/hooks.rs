//! Helm's hooks: objects that are made around an install or upgrade, and not kept up in between.

use serde_json::Value;

use super::wanted::annotation;

pub(super) struct Hook {
    events: Vec<String>,
    pub weight: i64,
    pub goes_on_success: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Moment {
    Before,
    After,
}

impl Hook {
    pub fn of(object: &Value) -> Option<Self> {
        let words = |name| Some(annotation(object, name)?.split(',').map(|word| word.trim().to_lowercase()));
        Some(Self {
            events: words("helm.sh/hook")?.collect(),
            weight: annotation(object, "helm.sh/hook-weight").and_then(|text| text.parse().ok()).unwrap_or_default(),
            goes_on_success: words("helm.sh/hook-delete-policy")
                .is_some_and(|mut words| words.any(|it| it == "hook-succeeded")),
        })
    }

    pub fn runs(&self, moment: Moment, is_install: bool) -> bool {
        let event = match (moment, is_install) {
            (Moment::Before, true) => "pre-install",
            (Moment::Before, false) => "pre-upgrade",
            (Moment::After, true) => "post-install",
            (Moment::After, false) => "post-upgrade",
        };
        self.events.iter().any(|own| own == event)
    }
}
