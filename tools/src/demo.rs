//! `damson demo`: from nothing to a running cluster with TPC-H in it.

use anyhow::{Result, ensure};
use clap::Args;
use damson_bench::engines::{Engine, Server};
use damson_bench::measure::{self, Method};
use damson_bench::report::Report;
use damson_bench::suites::{parse_scale, tpch};
use damson_control::config::Address;
use serde_json::json;

use crate::local::LocalCluster;
use crate::start::{self, DEFAULT_PORT, check_free, counted};
use crate::target::{Target, shell_word};

#[derive(Args)]
pub struct Options {
    /// TPC-H's scale factor: 1 is a gigabyte of text
    #[arg(long, default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,
    #[command(flatten)]
    cluster: start::Options,
}

impl Options {
    pub fn run(&self, target: &Target) -> Result<()> {
        let say = |words: &str| if target.json { eprintln!("{words}") } else { println!("{words}") };
        let mut options = self.cluster.clone();
        if LocalCluster::exists(&target.directory()?) || check_free(&Address::loopback(DEFAULT_PORT)).is_err()
        {
            options.port.get_or_insert(0);
        }
        let (cluster, _) = options.start(target)?;
        let segments = counted(cluster.config.segment_count(), "segment");
        say(&format!("Damson is running with {segments}, in {}", cluster.directory.display()));

        let (url, suite) = (target.url()?, tpch::suite(self.scale, None));
        let mut engines: [Box<dyn Engine>; 1] = [Box::new(Server::connect(&url)?)];
        if !measure::is_loaded(engines[0].as_mut(), &suite)? {
            say(&format!("Generating and loading TPC-H at scale {}", self.scale));
            say(&format!("Loaded in {:.1} s", measure::load(engines[0].as_mut(), &suite)?.as_secs_f64()));
        }
        let mut report = Report::new(&suite, &engines);
        say(&format!("\n{}", report.heading()));
        for query in &suite.queries {
            let measured = measure::query(
                query,
                &mut engines,
                query.published.as_ref(),
                Method { runs: 1, cold: false },
            )?;
            say(&report.query_line(&measured));
            report.add(measured);
        }
        say(&report.summary());
        target.report(&farewell(target, &url), json!({ "url": url, "report": report }))?;
        ensure!(report.failures() == 0, "{} of the queries failed or were wrong", report.failures());
        Ok(())
    }
}

fn farewell(target: &Target, url: &str) -> String {
    // After `cargo run` the program is not on the PATH, so name it as it was called.
    let program = shell_word(&std::env::args().next().unwrap_or_default());
    let damson = target.command_line().replacen("damson", &program, 1);
    format!(
        "\nThe cluster is still running. Connect with either of\n  psql {url}\n  {damson} sql\nand stop it with\n  {damson} stop"
    )
}
