//! The `--timings` chart.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::show::table;

const WIDTH: usize = 50;

pub struct Interval {
    pub what: String,
    pub start: Duration,
    pub end: Duration,
}

/// One row for each kind of step, marked wherever some node was at it.
pub fn chart(intervals: &[Interval], total: Duration) -> String {
    let mut kinds = BTreeMap::<&str, Vec<&Interval>>::new();
    intervals.iter().for_each(|interval| kinds.entry(&interval.what).or_default().push(interval));
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    let first = |steps: &[&Interval]| steps.iter().map(|step| step.start).min().unwrap_or_default();
    kinds.sort_by_key(|(_, steps)| first(steps));
    let column = |time: Duration| ((time.div_duration_f64(total) * WIDTH as f64) as usize).min(WIDTH - 1);
    let seconds = |time: Duration| format!("{:6.2}", time.as_secs_f64());
    let rows = kinds.iter().map(|(what, steps)| {
        let mut bar = vec![' '; WIDTH];
        steps.iter().for_each(|step| bar[column(step.start)..=column(step.end)].fill('#'));
        let last = steps.iter().map(|step| step.end).max().unwrap_or_default();
        [what.to_string(), steps.len().to_string(), seconds(first(steps)), seconds(last), bar.into_iter().collect()]
    });
    table(["STEP", "COUNT", "  FROM", "    TO", ""], rows) + &format!("in all: {} s\n", seconds(total).trim())
}
