//! Connects the HyperShift commands to the terminal.

use anyhow::Result;
use skeg_engine::{Event, Ui};
use skeg_hypershift::{Command, User};

use crate::arguments::Output;
use crate::show;
use crate::terminal::Terminal;

impl User for Terminal {
    fn tell(&self, line: &str) {
        self.event(Event::Notice(line.into()));
    }

    fn confirm(&self, question: &str) -> Result<()> {
        Ui::confirm(self, question)
    }
}

pub async fn run(command: Command, terminal: &Terminal, output: Output) -> Result<()> {
    let printed = command.run(terminal).await?;
    show::data(output, &printed.json, |_| printed.text)
}
