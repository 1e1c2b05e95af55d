//! The options of every command: which cluster it acts on, and how it reports.

use std::env;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use damson_control::Process;
use damson_control::config::Address;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::client::Client;
use crate::local::LocalCluster;

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Target {
    /// The cluster's directory [default: ~/.local/share/damson]
    #[arg(long, global = true, env = "DAMSON_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// Act on the master at this postgresql:// URL instead
    #[arg(long, global = true, env = "DAMSON_URL", hide_env_values = true)]
    url: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Target {
    pub fn directory(&self) -> Result<PathBuf> {
        let default = || {
            let set = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
            Some(set.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("damson"))
        };
        Ok(std::path::absolute(self.data.clone().or_else(default).context("HOME is not set: give --data")?)?)
    }

    pub fn is_remote(&self) -> bool {
        self.url.is_some()
    }

    /// The directory, for a command that acts on this machine's processes and so cannot use a URL.
    pub fn local_directory(&self) -> Result<PathBuf> {
        ensure!(!self.is_remote(), "this command acts on a directory: leave out --url, and unset DAMSON_URL");
        self.directory()
    }

    pub fn url(&self) -> Result<String> {
        match &self.url {
            Some(url) => Ok(url.clone()),
            None => Ok(administrator_url(&LocalCluster::open(&self.directory()?)?.master()?)),
        }
    }

    pub fn connect(&self) -> Result<Client> {
        self.connect_to(None)
    }

    /// `None` is the URL's own database.
    pub fn connect_to(&self, database: Option<&str>) -> Result<Client> {
        let advice = if self.is_remote() { "" } else { " (`damson start` starts it)" };
        Client::connect_to(&self.url()?, database)
            .with_context(|| format!("could not connect to the master{advice}"))
    }

    /// The start of a command line that reaches this cluster's directory.
    pub fn command_line(&self) -> String {
        match self
            .data
            .as_ref()
            .filter(|data| env::var_os("DAMSON_DATA").as_deref() != Some(data.as_os_str()))
        {
            Some(data) => format!("damson --data {}", shell_word(&data.to_string_lossy())),
            None => "damson".to_owned(),
        }
    }

    /// Prints a command's result, in words or as JSON.
    pub fn report(&self, words: &str, json: serde_json::Value) -> Result<()> {
        let text = if self.json { &serde_json::to_string_pretty(&json)? } else { words };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}

fn administrator_url(master: &Process) -> String {
    let settings = &master.config.master;
    let machine = match settings.listen.machine.parse() {
        Ok(IpAddr::V4(address)) if address.is_unspecified() => "127.0.0.1",
        Ok(IpAddr::V6(address)) if address.is_unspecified() => "::1",
        _ => &settings.listen.machine,
    };
    let address = Address { machine: machine.to_owned(), port: settings.listen.port };
    let password = master.credentials.password.as_deref().unwrap_or_default();
    let [user, password, database] = [&settings.user, password, &settings.database]
        .map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
    format!("postgresql://{user}:{password}@{address}/{database}")
}

pub fn shell_word(word: &str) -> String {
    let is_plain = word.chars().all(|letter| letter.is_alphanumeric() || "/._-".contains(letter));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
