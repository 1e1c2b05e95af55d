//! Answers a client's messages, in the simple and the extended protocol.

use std::rc::Rc;

use damson_types::{Error, Result, SqlState, Type, Value, binary, text};

use super::cursor::Portal;
use super::prepared::parse;
use super::{Prepared, Session};
use crate::query::{Completion, Count};
use crate::system;
use crate::wire::backend::{self, Severity, Signal};
use crate::wire::frontend::{Bind, Format, Formats, Named, Request};
use crate::wire::{MAX_MESSAGE_BYTES, violation};

/// How much of a statement's text `pg_stat_activity` and the log show.
const SHOWN_QUERY_BYTES: usize = 4096;

impl Session {
    /// Ends with an error only if that must end the session.
    pub(super) async fn converse(self: &Rc<Self>) -> Result<()> {
        self.apply_login_settings()?;
        backend::cancel_key(&mut self.client.output(), self.pid, self.secret);
        self.ready().await?;
        // After an error in the extended protocol, all is skipped until the next `Sync`.
        let mut skipping = false;
        // How many of the next messages belong to a batch that could not be merged.
        let mut unmerged = 0usize;
        loop {
            let (tag, body) = self.idle(self.client.read(MAX_MESSAGE_BYTES)).await?;
            match tag {
                b'X' => return Ok(()),
                _ if !Request::is_known(tag) => {
                    return Err(violation(format!("invalid frontend message type {tag}")));
                }
                b'S' => (skipping, unmerged) = (false, 0),
                _ if skipping => continue,
                _ => {}
            }
            let ends_round = matches!(tag, b'Q' | b'S' | b'F');
            let may_merge = tag == b'B' && unmerged == 0;
            unmerged = unmerged.saturating_sub(1);
            let outcome = match may_merge.then(|| self.gather_inserts(&body)).flatten() {
                None => self.respond(tag, &body).await,
                Some(inserts) => match Box::pin(self.attend(self.run_merged(&inserts))).await {
                    Ok(false) => {
                        unmerged = inserts.later_messages;
                        Box::pin(self.respond(tag, &body)).await
                    }
                    merged => merged.map(drop),
                },
            };
            if let Err(error) = outcome {
                self.fatal_error()?;
                self.report_failure(&error);
                skipping = !ends_round;
            }
            if ends_round {
                self.ready().await?;
            } else if skipping || tag == b'H' {
                self.idle(self.client.flush()).await?;
            } else {
                self.idle(self.client.flush_if_full()).await?;
            }
            damson_reactor::yield_if_needed().await;
        }
    }

    async fn respond(self: &Rc<Self>, tag: u8, body: &[u8]) -> Result<()> {
        match Request::decode(tag, body)? {
            Request::Query(text) => Box::pin(self.simple_query(text)).await,
            Request::Parse { name, text, type_oids } => {
                Box::pin(self.attend(self.on_parse(name, text, type_oids))).await
            }
            Request::Bind(bind) => self.attend(self.on_bind(bind)).await,
            Request::Describe(named) => self.on_describe(named),
            Request::Execute { portal, max_rows } => self.attend(self.on_execute(portal, max_rows)).await,
            Request::Close(named) => {
                match named {
                    Named::Statement(name) => drop(self.prepared.borrow_mut().remove(name)),
                    Named::Portal(name) => drop(self.portals.borrow_mut().remove(name)),
                }
                self.signal(Signal::CloseComplete);
                Ok(())
            }
            Request::Sync => self.attend(self.commit_if_implicit()).await,
            // The rest of a `COPY` that has failed is dropped.
            Request::CopyData(_)
            | Request::CopyDone
            | Request::CopyFail(_)
            | Request::Flush
            | Request::Terminate => Ok(()),
        }
    }

    fn report_failure(self: &Rc<Self>, error: &Error) {
        if error.state.as_str().starts_with(['5', 'X']) {
            tracing::warn!(
                session = self.pid,
                query_id = self.activity.borrow().query_id.map(|id| id.0),
                state = error.state.as_str(),
                "a statement failed: {:?}",
                error.message
            );
        }
        self.fail_transaction();
        backend::report(&mut self.client.output(), Severity::Error, error);
    }

    async fn ready(&self) -> Result<()> {
        self.report_settings();
        backend::ready(&mut self.client.output(), self.transaction_status());
        self.end_activity();
        self.idle(self.client.flush()).await?;
        self.client.shrink();
        Ok(())
    }

    pub(super) fn begin_activity(&self, query: &Rc<str>) {
        let (mut activity, now) = (self.activity.borrow_mut(), text::now());
        if !activity.is_active {
            (activity.state_change, activity.query_id) = (now, None);
            activity.commands += 1;
        }
        (activity.is_active, activity.query_start) = (true, now);
        activity.query = query.clone();
    }

    fn end_activity(&self) {
        let mut activity = self.activity.borrow_mut();
        let (since, now) = (activity.state_change, text::now());
        activity.state_change = now;
        if std::mem::take(&mut activity.is_active) {
            drop(activity);
            self.master.metrics.on_statement(self, (now - since).max(0) as u64);
        }
    }

    async fn simple_query(self: &Rc<Self>, text: &str) -> Result<()> {
        self.begin_activity(&shown(text));
        self.prepared.borrow_mut().remove("");
        drop(self.portals.borrow_mut().remove(""));
        let statements = self.attend(parse(text)).await?;
        let count = statements.len();
        if count == 0 {
            self.signal(Signal::EmptyQuery);
        }
        for (place, statement) in statements.into_iter().enumerate() {
            let is_last = place + 1 == count;
            let run = async {
                self.begin_if_idle();
                self.set_grouped(count > 1);
                let mut rows =
                    self.start(&Rc::new(Prepared::new(statement, vec![])), Rc::default(), is_last).await?;
                let formats = Formats(vec![if rows.binary { Format::Binary } else { Format::Text }]);
                if let Some(columns) = &rows.columns {
                    backend::row_description(&mut self.client.output(), columns, &formats);
                }
                let sent = self.send_rows(&mut rows, &formats, usize::MAX).await?;
                if is_last {
                    self.commit_if_implicit().await?;
                }
                self.complete(rows.completion(), sent);
                self.client.flush_if_full().await
            };
            self.attend(run).await?;
            damson_reactor::yield_if_needed().await;
        }
        Ok(())
    }

    async fn on_parse(self: &Rc<Self>, name: &str, text: &str, type_oids: Vec<u32>) -> Result<()> {
        self.begin_activity(&shown(text));
        self.begin_if_idle();
        if name.is_empty() {
            self.prepared.borrow_mut().remove(name);
        }
        let known = |oid| match oid {
            0 => Ok(Type::Unknown),
            _ => Type::from_oid(oid)
                .ok_or_else(|| Error::unsupported(format!("a parameter of the type with OID {oid}"))),
        };
        let types = type_oids.into_iter().map(known).collect::<Result<_>>()?;
        let prepared = match &parse(text).await?[..] {
            [] => Prepared::empty(types),
            [statement] => Prepared::new(statement.clone(), types),
            _ => {
                return Err(Error::new(
                    SqlState::SYNTAX_ERROR,
                    "cannot insert multiple commands into a prepared statement",
                ));
            }
        };
        self.keep_prepared(
            name,
            Prepared { shown: shown(text), origin: Some((text::now(), false)), ..prepared },
        )
        .await?;
        self.signal(Signal::ParseComplete);
        Ok(())
    }

    async fn on_bind(self: &Rc<Self>, bind: Bind<'_>) -> Result<()> {
        let prepared = self.find_prepared(bind.statement)?;
        self.begin_activity(&prepared.shown);
        self.begin_if_idle();
        self.check_not_failed(&prepared)?;
        let parameters = self.read_parameters(&prepared, &bind)?;
        let portal = Portal::bound(prepared, parameters, bind.result_formats, self.portal_age());
        // Other statements may run before a named portal is read, and it must not see what they change.
        if !bind.portal.is_empty() && portal.only_reads() {
            portal.put_rows(Box::pin(self.take_rows(&portal, bind.portal, false)).await?, 0);
        }
        self.keep_portal(bind.portal, portal)?;
        self.signal(Signal::BindComplete);
        Ok(())
    }

    /// Also checks the rest of the message against the statement.
    pub(super) fn read_parameters(&self, prepared: &Prepared, bind: &Bind) -> Result<Rc<[Value]>> {
        let types = prepared.parameter_types();
        if bind.parameters.len() != types.len() || !bind.parameter_formats.fits(types.len()) {
            let (given, name, needed) = (bind.parameters.len(), bind.statement, types.len());
            return Err(violation(format!(
                "bind message supplies {given} parameters, but prepared statement \"{name}\" requires {needed}"
            )));
        }
        if let Some(columns) =
            self.promised_columns(prepared).filter(|columns| !bind.result_formats.fits(columns.len()))
        {
            let (given, needed) = (bind.result_formats.0.len(), columns.len());
            return Err(violation(format!(
                "bind message has {given} result formats but query has {needed} columns"
            )));
        }
        let read = |(place, (bytes, ty)): (usize, (&Option<&[u8]>, &Type))| {
            let value = bytes.map_or(Ok(Value::Null), |bytes| {
                self.read_parameter(bytes, ty, bind.parameter_formats.get(place))
            });
            value.map_err(|error| error.context(format!("parameter ${}", place + 1)))
        };
        bind.parameters.iter().zip(types.iter()).enumerate().map(read).collect()
    }

    fn read_parameter(&self, bytes: &[u8], ty: &Type, format: Format) -> Result<Value> {
        match (format, ty) {
            (Format::Binary, _) => binary::read(bytes, ty),
            (Format::Text, Type::Reg(kind)) => system::find_object(self, *kind, text::utf8(bytes)?),
            (Format::Text, _) => text::parse(text::utf8(bytes)?, ty, &self.text_context()),
        }
    }

    fn on_describe(&self, named: Named) -> Result<()> {
        let (columns, formats) = match named {
            Named::Statement(name) => {
                let prepared = self.find_prepared(name)?;
                let columns = self.promised_columns(&prepared);
                if columns.is_some() {
                    self.check_not_failed(&prepared)?;
                }
                backend::parameter_description(&mut self.client.output(), &prepared.parameter_types());
                (columns, Formats::default())
            }
            Named::Portal(name) => {
                let portal = self.find_portal(name)?;
                (self.promised_columns(&portal.prepared), portal.formats.clone())
            }
        };
        match columns {
            Some(columns) => backend::row_description(&mut self.client.output(), &columns, &formats),
            None => self.signal(Signal::NoData),
        }
        Ok(())
    }

    async fn on_execute(self: &Rc<Self>, name: &str, max_rows: Option<usize>) -> Result<()> {
        let portal = self.find_portal(name)?;
        if portal.prepared.statement.is_none() {
            self.signal(Signal::EmptyQuery);
            return Ok(());
        }
        if !Rc::ptr_eq(&self.activity.borrow().query, &portal.prepared.shown)
            || !self.activity.borrow().is_active
        {
            self.begin_activity(&portal.prepared.shown);
        }
        self.begin_if_idle();
        self.check_not_failed(&portal.prepared)?;
        let is_last = self.client.next_tag() == Some(b'S');
        let mut rows = self.take_rows(&portal, name, is_last).await?;
        let limit = max_rows.unwrap_or(usize::MAX);
        let sent = self.send_rows(&mut rows, &portal.formats, limit).await?;
        if sent == limit as u64 {
            self.signal(Signal::PortalSuspended);
        } else {
            if self.transaction.borrow().ends_with_statement {
                Box::pin(self.commit_if_implicit()).await?;
            }
            // With `RETURNING` too, the count is of the rows that this message fetched.
            let completion = match rows.completion() {
                Completion { tag, count: Count::Exactly(_) } if rows.columns.is_some() => {
                    Completion::returned(tag)
                }
                completion => completion,
            };
            self.complete(completion, sent);
        }
        portal.put_rows(rows, sent);
        Ok(())
    }

    pub(super) fn signal(&self, signal: Signal) {
        backend::signal(&mut self.client.output(), signal);
    }
}

pub(super) fn shown(text: &str) -> Rc<str> {
    text[..text.floor_char_boundary(SHOWN_QUERY_BYTES)].into()
}
