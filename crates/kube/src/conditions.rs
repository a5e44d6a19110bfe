//! What another controller says about an object.

use std::fmt;

use serde_json::Value;

/// One entry of `status.conditions`.
#[derive(Clone, Copy, Debug)]
pub struct Condition<'a> {
    pub kind: &'a str,
    pub status: &'a str,
    pub reason: &'a str,
    pub message: &'a str,
    /// Whether it was written about an earlier spec.
    pub stale: bool,
}

/// Whether `observed`, an `observedGeneration` somewhere in the object's status, is behind its spec.
///
/// A controller that writes none cannot be told to be behind.
pub fn is_stale(object: &Value, observed: &Value) -> bool {
    observed.as_i64().zip(object["metadata"]["generation"].as_i64()).is_some_and(|(seen, latest)| seen < latest)
}

/// Each is dated by its own `observedGeneration`, or else by that of the whole status.
pub fn conditions(object: &Value) -> impl Iterator<Item = Condition<'_>> {
    let whole = &object["status"];
    whole["conditions"].as_array().into_iter().flatten().map(move |entry| {
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| entry[field].as_str().unwrap_or_default());
        let observed = entry.get("observedGeneration").unwrap_or(&whole["observedGeneration"]);
        Condition { kind, status, reason, message, stale: is_stale(object, observed) }
    })
}

/// A line for each of the `wanted` conditions that is absent, stale or not true.
pub fn unmet(object: &Value, wanted: &[&str]) -> Vec<String> {
    let line = |kind: &&str| match conditions(object).find(|condition| condition.kind == *kind) {
        Some(condition) => (!condition.is("True")).then(|| condition.to_string()),
        None => Some(format!("{kind} is not reported yet")),
    };
    wanted.iter().filter_map(line).collect()
}

impl Condition<'_> {
    /// Whether it has this status, and is about the present spec.
    pub fn is(&self, status: &str) -> bool {
        !self.stale && self.status == status
    }
}

impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.stale {
            return write!(f, "{} is not reported for the latest change yet", self.kind);
        }
        write!(f, "{} is {}", self.kind, self.status)?;
        if !self.reason.is_empty() {
            write!(f, " ({})", self.reason)?;
        }
        // Messages can span lines, and are not ours to send to a terminal as they are.
        let words = self.message.split(|letter: char| letter.is_whitespace() || letter.is_control());
        let message = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
        if message.is_empty() { Ok(()) } else { write!(f, ": {message}") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_condition_counts_only_if_it_is_true_of_the_present_spec() {
        let object = json!({"metadata": {"generation": 3}, "status": {"observedGeneration": 2, "conditions": [
            {"type": "Fresh", "status": "True", "observedGeneration": 3},
            {"type": "Old", "status": "True", "observedGeneration": 2},
            {"type": "Undated", "status": "True"},
            {"type": "Ready", "status": "False", "observedGeneration": 3, "reason": "Quota", "message": "no\n  room"},
        ]}});
        let expected = [
            "Old is not reported for the latest change yet",
            "Undated is not reported for the latest change yet",
            "Ready is False (Quota): no room",
            "Absent is not reported yet",
        ];
        assert_eq!(unmet(&object, &["Fresh", "Old", "Undated", "Ready", "Absent"]), expected);
    }

    #[test]
    fn a_controller_that_dates_nothing_is_believed() {
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        assert!(unmet(&json!({"metadata": {"generation": 3}, "status": status}), &["Ready"]).is_empty());
    }
}
