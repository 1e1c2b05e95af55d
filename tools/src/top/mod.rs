//! `damson top`: what the cluster is doing, refreshed each second.

mod sample;
mod screen;

use std::io::IsTerminal;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use sample::{Sampler, View};
use screen::Screen;

use crate::client::describe;
use crate::shell::table;
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    /// Seconds between samples
    #[arg(long, default_value = "1", value_name = "SECONDS", value_parser = parse_interval)]
    interval: Duration,
    /// Print one sample and exit, as when the output is not a terminal
    #[arg(long)]
    once: bool,
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.1 to 3600")
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let mut sampler = Sampler::new(target);
        let first = sampler.sample()?;
        if self.once || target.json || !std::io::stdout().is_terminal() {
            thread::sleep(self.interval);
            let view = sampler.sample()?;
            return target.report(&in_words(&view), serde_json::to_value(&view)?);
        }
        let outcome = self.watch(&mut ratatui::try_init()?, &mut sampler, Screen::new(first));
        ratatui::restore();
        outcome
    }

    fn watch(&self, terminal: &mut DefaultTerminal, sampler: &mut Sampler, mut screen: Screen) -> Result<()> {
        let mut next_sample = Instant::now() + self.interval;
        loop {
            terminal.draw(|frame| screen.draw(frame))?;
            if !event::poll(next_sample.saturating_duration_since(Instant::now()))? {
                screen.view = sampler
                    .sample()
                    .unwrap_or_else(|error| View { problems: vec![describe(&error)], ..View::default() });
                next_sample = Instant::now() + self.interval;
                continue;
            }
            let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? else { continue };
            screen.message.clear();
            match (code, screen.doomed.take()) {
                (KeyCode::Char('c'), _) if modifiers == KeyModifiers::CONTROL => return Ok(()),
                (KeyCode::Char('y'), Some(query)) => {
                    screen.message = sampler.cancel(&query).unwrap_or_else(|error| describe(&error))
                }
                (_, Some(_)) => {}
                (KeyCode::Char('q') | KeyCode::Esc, _) => return Ok(()),
                (KeyCode::Char('c'), _) => screen.doomed = screen.selected().cloned(),
                (KeyCode::Up | KeyCode::Char('k'), _) => screen.select(-1),
                (KeyCode::Down | KeyCode::Char('j'), _) => screen.select(1),
                _ => {}
            }
        }
    }
}

fn in_words(view: &View) -> String {
    let (segments, queries) = (
        table(&View::SEGMENT_HEADINGS, &view.segment_rows()),
        table(&View::QUERY_HEADINGS, &view.query_rows()),
    );
    [vec![view.summary()], view.problems.clone(), vec![format!("\n{segments}\n{}", queries.trim_end())]]
        .concat()
        .join("\n")
}
