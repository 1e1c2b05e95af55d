//! A blocking connection to the master, which prints notices and cancels its statement on Ctrl-C.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use damson_bench::tls;
use damson_types::Type;
use futures::{SinkExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, SimpleQueryMessage, SimpleQueryRow};

const LOGIN_PATIENCE: Duration = Duration::from_secs(10);

pub struct Client {
    pub postgres: tokio_postgres::Client,
    runtime: Runtime,
    tls: tls::Connector,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
}

impl Client {
    pub fn connect(url: &str) -> Result<Client> {
        Client::connect_to(url, None)
    }

    /// `None` is the URL's own database.
    pub fn connect_to(url: &str, database: Option<&str>) -> Result<Client> {
        let (mut config, tls) = (tls::config(url)?, tls::connector()?);
        if let Some(database) = database {
            config.dbname(database);
        }
        if config.get_application_name().is_none() {
            config.application_name("damson");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let login = runtime
            .block_on(async { tokio::time::timeout(LOGIN_PATIENCE, config.connect(tls.clone())).await });
        let (postgres, mut connection) = login.ok().context("it did not answer")??;
        runtime.spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message {
                    eprintln!("{}", server_message(&notice));
                }
            }
        });
        Ok(Client { postgres, runtime, tls })
    }

    /// Waits for work on this connection. Ctrl-C keeps its usual effect.
    pub fn wait<T, E: Into<anyhow::Error>>(&self, work: impl Future<Output = Result<T, E>>) -> Result<T> {
        self.runtime.block_on(work).map_err(Into::into)
    }

    /// Like `wait`, but Ctrl-C cancels the statement, and a second one gives up on it.
    pub fn wait_or_cancel<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let interrupts = async {
            tokio::signal::ctrl_c().await?;
            self.postgres.cancel_token().cancel_query(self.tls.clone()).await?;
            tokio::signal::ctrl_c().await?;
            bail!("interrupted")
        };
        self.wait(async { futures::future::select(pin!(work), pin!(interrupts)).await.factor_first().0 })
    }

    pub fn execute(&self, sql: &str) -> Result<()> {
        self.wait(self.postgres.batch_execute(sql))
    }

    pub fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>> {
        self.wait(rows(&self.postgres, sql))
    }

    /// The first column of each row, with NULL as the empty string.
    pub fn column(&self, sql: &str) -> Result<Vec<String>> {
        Ok(self.rows(sql)?.iter().map(|row| row.get(0).unwrap_or_default().to_owned()).collect())
    }

    /// The columns of a query's result, without running it.
    pub fn columns(&self, query: &str) -> Result<Vec<Column>> {
        let column = |column: &tokio_postgres::Column| {
            let ty = Type::from_oid(column.type_().oid())
                .with_context(|| format!("the type {} is unknown", column.type_()))?;
            Ok(Column { name: column.name().to_owned(), ty: ty.with_typmod(column.type_modifier()) })
        };
        self.wait(self.postgres.prepare(query))?.columns().iter().map(column).collect()
    }

    /// Runs a `COPY FROM STDIN` on the pieces that `produce` gives to its argument, and gives the count of rows.
    pub fn copy_in(
        &self,
        sql: &str,
        produce: impl FnOnce(&mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()>,
    ) -> Result<u64> {
        let mut sink = pin!(self.wait(self.postgres.copy_in(sql))?);
        produce(&mut |piece| self.wait(sink.send(Bytes::from(piece))))?;
        self.wait(sink.finish())
    }

    /// Runs a `COPY TO STDOUT`, and gives `consume` each piece.
    pub fn copy_out(&self, sql: &str, mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.wait_or_cancel(async {
            let mut pieces = pin!(self.postgres.copy_out(sql).await?);
            while let Some(piece) = pieces.try_next().await? {
                consume(&piece)?;
            }
            Ok(())
        })
    }

    /// The one value of a query that should answer at once.
    pub fn value_within(&self, patience: Duration, sql: &str) -> Result<String> {
        let rows = self.wait(async { tokio::time::timeout(patience, rows(&self.postgres, sql)).await });
        let rows = rows.ok().context("the master did not answer")??;
        Ok(rows
            .first()
            .and_then(|row| row.get(0))
            .with_context(|| format!("{sql} gave no value"))?
            .to_owned())
    }
}

async fn rows(postgres: &tokio_postgres::Client, sql: &str) -> Result<Vec<SimpleQueryRow>> {
    let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
    Ok(postgres.simple_query(sql).await?.into_iter().filter_map(row).collect())
}

/// The server's own report inside an error.
pub fn server_error(error: &anyhow::Error) -> Option<&DbError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

/// An error with its causes, and what the server said laid out as psql does.
pub fn describe(error: &anyhow::Error) -> String {
    let Some(report) = server_error(error) else { return format!("{error:#}") };
    let ours = error.chain().take_while(|cause| !cause.is::<tokio_postgres::Error>());
    ours.map(|cause| format!("{cause}: ")).chain([server_message(report)]).collect()
}

fn server_message(report: &DbError) -> String {
    let fields = [("DETAIL", report.detail()), ("HINT", report.hint()), ("CONTEXT", report.where_())];
    let more = fields.into_iter().filter_map(|(label, text)| Some(format!("\n{label}:  {}", text?)));
    format!("{}:  {}{}", report.severity(), report.message(), more.collect::<String>())
}
