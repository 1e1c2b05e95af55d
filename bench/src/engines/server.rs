//! An engine behind the PostgreSQL protocol: Damson, Greenplum or PostgreSQL.

use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::try_join_all;
use futures::{SinkExt, TryStreamExt};
use indicatif::ProgressBar;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{Engine, directory_bytes, evict_from_cache, tracked};
use crate::answer::Row;
use crate::cluster::Cluster;
use crate::suites::{Schema, Table};
use crate::tls;

pub struct Server {
    client: Client,
    runtime: Runtime,
    url: String,
    version: String,
    cluster: Option<Cluster>,
}

impl Server {
    pub fn connect(url: &str) -> Result<Server> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(connect(url))?;
        let mut server =
            Server { client, runtime, url: url.to_owned(), version: String::new(), cluster: None };
        server.version = server.value("SELECT version()")?;
        Ok(server)
    }

    /// Connects to a cluster that then lives as long as this value.
    pub fn owning(cluster: Cluster) -> Result<Server> {
        let mut server = Server::connect(&cluster.url()?)?;
        server.cluster = Some(cluster);
        Ok(server)
    }

    fn is_distributed(&self) -> bool {
        self.version.contains("Greenplum")
    }

    fn execute(&self, sql: &str) -> Result<()> {
        Ok(self.runtime.block_on(self.client.batch_execute(sql))?)
    }

    fn value(&mut self, sql: &str) -> Result<String> {
        self.rows(sql)?.into_iter().flatten().flatten().next().with_context(|| format!("{sql} gave no value"))
    }

    /// Fails if a table of this name has other columns, and so is not ours to drop.
    fn exists(&self, schema: &Schema) -> Result<bool> {
        let probe = format!("SELECT * FROM {} LIMIT 0", schema.name);
        let reply = match self.runtime.block_on(self.client.simple_query(&probe)) {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => return Ok(false),
            reply => reply?,
        };
        let is_ours = matches!(reply.first(), Some(SimpleQueryMessage::RowDescription(columns))
            if columns.iter().map(|column| column.name()).eq(schema.columns().map(|(name, _)| name)));
        ensure!(is_ours, "the database has its own table named {}: use another database", schema.name);
        Ok(true)
    }

    /// Replaces the table with an empty one.
    pub fn create(&self, schema: &Schema) -> Result<()> {
        if self.exists(schema)? {
            self.execute(&format!("DROP TABLE {}", schema.name))?;
        }
        let distribution = match schema.distributed_by {
            _ if !self.is_distributed() => String::new(),
            Some(key) => format!("DISTRIBUTED BY ({key})"),
            None => "DISTRIBUTED REPLICATED".to_owned(),
        };
        self.execute(&format!("CREATE TABLE {} ({}) {distribution}", schema.name, schema.columns))
    }
}

impl Engine for Server {
    fn name(&self) -> &str {
        let known = ["Damson", "Greenplum"].into_iter().find(|name| self.version.contains(name));
        known.unwrap_or("PostgreSQL")
    }

    fn version(&self) -> &str {
        &self.version
    }

    fn count(&mut self, table: &Table) -> Result<Option<u64>> {
        if !self.exists(&table.schema)? {
            return Ok(None);
        }
        Ok(Some(self.value(&format!("SELECT count(*) FROM {}", table.schema.name))?.parse()?))
    }

    fn load(&mut self, table: &Table, progress: &ProgressBar) -> Result<()> {
        let name = table.schema.name;
        self.create(&table.schema)?;
        let sink = self.runtime.block_on(self.client.copy_in(&format!("COPY {name} FROM STDIN")))?;
        let mut sink = pin!(sink);
        for part in tracked(table, progress) {
            self.runtime.block_on(sink.send(Bytes::from(part)))?;
        }
        self.runtime.block_on(sink.finish())?;
        if !self.is_distributed() {
            for columns in table.schema.indexes {
                self.execute(&format!("CREATE INDEX ON {name} ({columns})"))?;
            }
        }
        // Damson gathers statistics as it writes.
        if self.name() != "Damson" {
            self.execute(&format!("VACUUM ANALYZE {name}"))?;
        }
        Ok(())
    }

    fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).map(str::to_owned)).collect())
            }
            _ => None,
        };
        Ok(self.runtime.block_on(self.client.simple_query(sql))?.into_iter().filter_map(row).collect())
    }

    fn time(&mut self, sql: &str) -> Result<Duration> {
        self.runtime.block_on(time(&self.client, sql))
    }

    fn streams(&mut self, streams: &[Vec<String>]) -> Result<Vec<Duration>> {
        let stream = async |queries: &Vec<String>| {
            let (client, mut times) = (connect(&self.url).await?, Vec::new());
            for sql in queries {
                times.push(time(&client, sql).await?);
            }
            anyhow::Ok(times)
        };
        Ok(self.runtime.block_on(try_join_all(streams.iter().map(stream)))?.concat())
    }

    fn restart_cold(&mut self) -> Result<()> {
        let cluster =
            self.cluster.as_ref().context("cold runs need a cluster of our own: leave out --url")?;
        cluster.stop()?;
        evict_from_cache(cluster.directory())?;
        cluster.resume()?;
        self.url = cluster.url()?;
        self.client = self.runtime.block_on(connect(&self.url))?;
        Ok(())
    }

    fn bytes_on_disk(&mut self) -> Result<Option<u64>> {
        self.cluster.as_ref().map(|cluster| directory_bytes(cluster.directory())).transpose()
    }
}

async fn connect(url: &str) -> Result<Client> {
    let (client, connection) =
        tls::config(url)?.connect(tls::connector()?).await.context("could not connect")?;
    tokio::spawn(connection);
    Ok(client)
}

async fn time(client: &Client, sql: &str) -> Result<Duration> {
    let start = Instant::now();
    let mut messages = pin!(client.simple_query_raw(sql).await?);
    while messages.try_next().await?.is_some() {}
    Ok(start.elapsed())
}
