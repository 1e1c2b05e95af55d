//! `COPY`, to and from the client or a file on the master. The master only cuts the input at row boundaries.

use std::path::Path;
use std::rc::Rc;

use damson_formats::{Splitter, Writer};
use damson_plan::logical::Operator;
use damson_sql::Copy;
use damson_types::copy::{CopyFormat, RejectedRow};
use damson_types::ids::Oid;
use damson_types::{Error, Result, SqlState, Type};
use tokio::fs::File;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::Session;
use super::statement::{stream, unnamed_columns};
use crate::cluster::Flight;
use crate::query::{Completion, Execution};
use crate::wire::backend::{self, CopyDirection, Severity, Signal};
use crate::wire::frontend::{Format, Formats, Request};
use crate::wire::{MAX_MESSAGE_BYTES, violation};

const FILE_READ_BYTES: usize = 1 << 20;

pub enum CopyInput {
    Client,
    File(Mutex<File>),
}

impl CopyInput {
    pub async fn deal(&self, session: &Session, mut splitter: Splitter, flight: &Flight<'_>) -> Result<()> {
        while let Some(bytes) = self.next(session).await? {
            if let Some(chunk) = splitter.push(&bytes)? {
                flight.copy(chunk).await?;
                damson_reactor::yield_if_needed().await;
            }
        }
        match splitter.finish()? {
            Some(chunk) => flight.copy(chunk).await,
            None => Ok(()),
        }
    }

    async fn next(&self, session: &Session) -> Result<Option<bytes::Bytes>> {
        if let CopyInput::File(file) = self {
            let mut bytes = Vec::with_capacity(FILE_READ_BYTES);
            return Ok((file.lock().await.read_buf(&mut bytes).await? > 0).then(|| bytes.into()));
        }
        loop {
            let (tag, body) = session.client.read(MAX_MESSAGE_BYTES).await?;
            match Request::decode(tag, &body)? {
                Request::CopyData(_) => return Ok(Some(body)),
                Request::CopyDone => return Ok(None),
                Request::CopyFail(reason) => {
                    return Err(Error::new(
                        SqlState::QUERY_CANCELED,
                        format!("COPY from stdin failed: {reason}"),
                    ));
                }
                Request::Flush | Request::Sync => {}
                _ => {
                    return Err(violation(format!(
                        "unexpected message type 0x{tag:02X} during COPY from stdin"
                    )));
                }
            }
        }
    }
}

impl Session {
    pub(super) async fn copy_from(
        self: &Rc<Self>,
        copy: &Copy,
        mut execution: Execution,
    ) -> Result<Completion> {
        execution.input = Some(match &copy.file {
            Some(path) => CopyInput::File(Mutex::new(
                File::open(self.master.process.directory.join(path))
                    .await
                    .map_err(unopenable(path, "reading"))?,
            )),
            None => self.begin_copy(copy, CopyDirection::In).await.map(|()| CopyInput::Client)?,
        });
        if let Operator::Write(write) = &copy.query.root.operator {
            execution.loaded_table = Some(write.table.oid);
        }
        let finished = execution.run(None).await?;
        Ok(Completion::counted("COPY", finished.rows_changed))
    }

    pub(super) async fn copy_to(self: &Rc<Self>, copy: &Copy, execution: Execution) -> Result<Completion> {
        let mut rows = stream(execution, Some(unnamed_columns(&copy.query)), "SELECT");
        let (formats, types) = (Formats(vec![format_of(copy)]), rows.types());
        let named = |ty: &Type| match (formats.get(0), ty, ty.element()) {
            (Format::Text, Type::Reg(_), _) => Type::Text,
            (Format::Text, _, Some(Type::Reg(_))) => Type::array_of(Type::Text),
            _ => ty.clone(),
        };
        let writer =
            Writer::new(&copy.options, &types.iter().map(named).collect::<Vec<_>>(), &self.text_context())?;
        let mut file = match &copy.file {
            Some(path) if !Path::new(path).is_absolute() => {
                return Err(Error::new(SqlState::INVALID_NAME, "relative path not allowed for COPY to file"));
            }
            Some(path) => Some(File::create(path).await.map_err(unopenable(path, "writing"))?),
            None => self.begin_copy(copy, CopyDirection::Out).await.map(|()| None)?,
        };
        let (mut bytes, mut ends, mut count) = (vec![], vec![], 0);
        writer.header(&copy.column_names, &mut bytes)?;
        // As in PostgreSQL, a line of names is a message, and the binary header shares one with what follows.
        ends.extend((formats.get(0) == Format::Text && !bytes.is_empty()).then_some(bytes.len()));
        while let Some(mut batch) = rows.next(usize::MAX).await? {
            self.name_objects(&mut batch, &mut types.clone(), &formats)?;
            writer.rows(&batch, &mut bytes, &mut ends)?;
            count += batch.rows as u64;
            self.write_copy(&mut file, &mut bytes, &mut ends).await?;
        }
        writer.trailer(&mut bytes);
        ends.extend((bytes.len() > ends.last().copied().unwrap_or(0)).then_some(bytes.len()));
        self.write_copy(&mut file, &mut bytes, &mut ends).await?;
        match &mut file {
            Some(file) => file.flush().await?,
            None => self.signal(Signal::CopyDone),
        }
        Ok(Completion::counted("COPY", count))
    }

    async fn write_copy(
        &self,
        file: &mut Option<File>,
        bytes: &mut Vec<u8>,
        ends: &mut Vec<usize>,
    ) -> Result<()> {
        if let Some(file) = file {
            file.write_all(bytes).await?;
        } else {
            let starts = std::iter::once(&0).chain(ends.iter());
            let mut output = self.client.output();
            starts
                .zip(ends.iter())
                .for_each(|(&start, &end)| backend::copy_data(&mut output, &bytes[start..end]));
        }
        bytes.clear();
        ends.clear();
        damson_reactor::yield_if_needed().await;
        self.client.flush_if_full().await
    }

    async fn begin_copy(&self, copy: &Copy, direction: CopyDirection) -> Result<()> {
        if self.depth.get() > 0 {
            return Err(Error::unsupported("COPY to or from the client within a function"));
        }
        backend::copy_response(
            &mut self.client.output(),
            direction,
            format_of(copy),
            copy.column_names.len(),
        );
        self.client.flush().await
    }

    pub async fn report_rejects(
        &self,
        loaded: Option<Oid>,
        count: u64,
        logged: Vec<RejectedRow>,
    ) -> Result<()> {
        let message = format!(
            "found {count} data formatting errors ({count} or more input rows), rejected related input data"
        );
        self.notify(Severity::Notice, &Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
        let time = self.activity.borrow().query_start;
        self.master.log_rejects(loaded, time, logged).await
    }
}

fn format_of(copy: &Copy) -> Format {
    if copy.options.format == CopyFormat::Binary { Format::Binary } else { Format::Text }
}

fn unopenable(path: &str, purpose: &str) -> impl FnOnce(std::io::Error) -> Error {
    move |error| {
        let state = match error.kind() {
            std::io::ErrorKind::NotFound => SqlState::UNDEFINED_FILE,
            std::io::ErrorKind::PermissionDenied => SqlState::INSUFFICIENT_PRIVILEGE,
            _ => SqlState::IO_ERROR,
        };
        Error::new(state, format!("could not open file \"{path}\" for {purpose}: {error}")).hint(
            "COPY names a file on the master. For one on the client, use psql's \\copy or `damson load`.",
        )
    }
}
