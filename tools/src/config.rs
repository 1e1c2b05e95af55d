//! `damson config`: the settings that every new session starts with.

use anyhow::Result;
use clap::{Args, Subcommand};
use damson_types::text::{quote_identifier, quote_literal};
use serde_json::json;

use crate::shell::table;
use crate::target::Target;

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Show one setting, or all [the default]
    #[command(alias = "get")]
    Show { name: Option<String> },
    /// Change a setting for the whole cluster, durably
    Set {
        name: String,
        #[arg(allow_hyphen_values = true)]
        value: String,
    },
    /// Return a setting to its default
    Reset { name: String },
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let name = match &self.action {
            None | Some(Action::Show { name: None }) => return show_all(target),
            Some(Action::Show { name: Some(name) }) => name,
            Some(Action::Set { name, value }) => {
                // As one literal, a list of schemas would be one schema.
                let items: Vec<&str> = if name == "search_path" {
                    value.split(',').map(|item| item.trim().trim_matches('"')).collect()
                } else {
                    vec![value]
                };
                let items: Vec<String> = items.into_iter().map(quote_literal).collect();
                target.connect()?.execute(&format!(
                    "ALTER SYSTEM SET {} = {}",
                    setting(name),
                    items.join(", ")
                ))?;
                name
            }
            Some(Action::Reset { name }) => {
                target.connect()?.execute(&format!("ALTER SYSTEM RESET {}", setting(name)))?;
                name
            }
        };
        let value = target.connect()?.column(&format!("SHOW {}", setting(name)))?.concat();
        target.report(&format!("{name} = {value}"), json!({ "name": name, "value": value }))
    }
}

fn setting(name: &str) -> String {
    name.to_lowercase().split('.').map(quote_identifier).collect::<Vec<_>>().join(".")
}

fn show_all(target: &Target) -> Result<()> {
    let rows = target.connect()?.rows("SHOW ALL")?;
    let rows: Vec<Vec<String>> = rows
        .iter()
        .map(|row| (0..3).map(|at| row.get(at).unwrap_or_default().to_owned()).collect())
        .collect();
    let objects = rows.iter().map(|row| json!({ "name": row[0], "value": row[1], "description": row[2] }));
    target.report(table(&["name", "value", "description"], &rows).trim_end(), objects.collect())
}
