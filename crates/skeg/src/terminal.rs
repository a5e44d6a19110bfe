//! Progress on standard error: a live line for each node on a terminal, plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use skeg_artifacts::Progress;
use skeg_engine::{BadInput, Event, Ui};

use crate::arguments::Global;
use crate::chart::{self, Interval};
use crate::show;

pub struct Terminal {
    /// `None` where standard error is no terminal.
    live: Option<MultiProgress>,
    yes: bool,
    verbose: bool,
    timings: bool,
    began: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The running steps of each node, and when they began.
    running: BTreeMap<String, Vec<(String, Duration)>>,
    lines: BTreeMap<String, ProgressBar>,
    finished: Vec<Interval>,
}

impl Terminal {
    pub fn new(global: &Global) -> Self {
        let (live, verbose) = (MultiProgress::new(), global.verbose > 0);
        let live = (!live.is_hidden() && !verbose).then_some(live);
        Self { live, yes: global.yes, verbose, timings: global.timings, began: Instant::now(), state: Mutex::default() }
    }

    pub fn close(&self) {
        let state = self.state.lock().unwrap();
        state.lines.values().for_each(ProgressBar::finish_and_clear);
        if self.timings {
            self.say(chart::chart(&state.finished, self.began.elapsed()).trim_end());
        }
    }

    fn say(&self, text: &str) {
        self.aside(|| show::say(text));
    }

    fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.live {
            Some(live) => live.suspend(work),
            None => work(),
        }
    }

    fn redraw(&self, state: &mut State, place: &str) {
        let Some(live) = &self.live else { return };
        let steps: Vec<_> = state.running[place].iter().map(|(what, _)| what.as_str()).collect();
        if steps.is_empty() {
            return state.lines.remove(place).iter().for_each(ProgressBar::finish_and_clear);
        }
        let line = state
            .lines
            .entry(place.into())
            .or_insert_with(|| new_line(live, place, "{spinner} {prefix:.bold} {wide_msg} {elapsed:.dim}"));
        line.set_message(steps.join(", "));
    }

    fn download(&self, state: &mut State, Progress { item, done, total, finished }: Progress) {
        let line = state.lines.entry(item.clone()).or_insert_with(|| match &self.live {
            Some(live) => new_line(live, &item, "{spinner} fetch {prefix} {bytes} of {total_bytes}"),
            None => {
                self.say(&format!("fetch {item}"));
                ProgressBar::hidden()
            }
        });
        line.set_length(total.unwrap_or(done));
        line.set_position(done);
        if finished {
            state.lines.remove(&item).iter().for_each(ProgressBar::finish_and_clear);
        }
    }
}

fn new_line(live: &MultiProgress, prefix: &str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constants");
    let line = live.add(ProgressBar::new_spinner().with_style(style).with_prefix(prefix.to_owned()));
    line.enable_steady_tick(Duration::from_millis(100));
    line
}

impl Ui for Terminal {
    fn event(&self, event: Event) {
        let (state, now) = (&mut *self.state.lock().unwrap(), self.began.elapsed());
        let place = |node: Option<String>| node.unwrap_or_else(|| "cluster".into());
        match event {
            Event::Download(progress) => self.download(state, progress),
            Event::Notice(text) => self.say(&text),
            Event::Planned(proposal) => self.say(show::proposal(proposal).trim_end()),
            Event::Started { node, what } => {
                let place = place(node);
                if self.live.is_none() {
                    self.say(&format!("{place}: {what}"));
                }
                state.running.entry(place.clone()).or_default().push((what, now));
                self.redraw(state, &place);
            }
            Event::Finished { node, what, failed } => {
                let place = place(node);
                let running = state.running.entry(place.clone()).or_default();
                let start =
                    running.iter().position(|(other, _)| *other == what).map_or(now, |index| running.remove(index).1);
                self.redraw(state, &place);
                if failed || self.verbose {
                    let verdict = if failed { "failed" } else { "done" };
                    self.say(&format!("{place}: {what}: {verdict} after {:.2} s", (now - start).as_secs_f64()));
                }
                state.finished.push(Interval { what, start, end: now });
            }
        }
    }

    fn confirm(&self, question: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err(BadInput(format!("{question}; pass --yes to go ahead")).into());
        }
        let mut answer = String::new();
        self.aside(|| {
            eprint!("{question}. Go ahead? [y/N] ");
            std::io::stdin().read_line(&mut answer)
        })?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "stopped, as you asked");
        Ok(())
    }
}
