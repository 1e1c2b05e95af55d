//! The built-in functions that act on the session: sequences, settings, locks and other sessions.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use damson_catalog::{Definition, Function, Object, Privileges, Sequence, Volatility, oids};
use damson_expr::eval::SessionCall;
use damson_sql::LockMode;
use damson_types::ids::{Oid, StatementNumber};
use damson_types::{ArrayRef, Error, ObjectKind, Result, SqlState, Type, Value, rows};

use super::Session;
use crate::error_log::ErrorLog;
use crate::locks::{self, Lock, Lockable};
use crate::query::rows::row_of;
use crate::sequences::Position;
use crate::snapshots::Snapshot;
use crate::{routine, system};

/// Their oids count from here, apart from those of the catalog functions.
const FIRST_OID: u32 = 12500;

const MAX_ADVISORY_LOCKS: usize = 100_000;

const ADVISORY_LOCKS: [(&str, Type); 10] = [
    ("pg_advisory_lock", Type::Void),
    ("pg_advisory_lock_shared", Type::Void),
    ("pg_advisory_xact_lock", Type::Void),
    ("pg_advisory_xact_lock_shared", Type::Void),
    ("pg_try_advisory_lock", Type::Bool),
    ("pg_try_advisory_lock_shared", Type::Bool),
    ("pg_try_advisory_xact_lock", Type::Bool),
    ("pg_try_advisory_xact_lock_shared", Type::Bool),
    ("pg_advisory_unlock", Type::Bool),
    ("pg_advisory_unlock_shared", Type::Bool),
];

pub fn objects() -> impl Iterator<Item = Object> {
    use Type::{Bool, Float8, Int4, Int8, Name, Text, Void};
    use Volatility::{Stable, Volatile};
    const CLASS: Type = Type::Reg(ObjectKind::Class);
    let mut signatures = vec![
        ("nextval", vec![CLASS], Int8, Volatile),
        ("currval", vec![CLASS], Int8, Volatile),
        ("lastval", vec![], Int8, Volatile),
        ("setval", vec![CLASS, Int8], Int8, Volatile),
        ("setval", vec![CLASS, Int8, Bool], Int8, Volatile),
        ("pg_sequence_last_value", vec![CLASS], Int8, Volatile),
        ("gp_read_error_log", vec![Text], ErrorLog::row_type(), Volatile),
        ("gp_truncate_error_log", vec![Text], Bool, Volatile),
        ("current_setting", vec![Text], Text, Stable),
        ("current_setting", vec![Text, Bool], Text, Stable),
        ("set_config", vec![Text, Text, Bool], Text, Volatile),
        ("current_user", vec![], Name, Stable),
        ("session_user", vec![], Name, Stable),
        ("current_database", vec![], Name, Stable),
        ("current_schema", vec![], Name, Stable),
        ("current_schemas", vec![Bool], Type::array_of(Name), Stable),
        ("current_query", vec![], Text, Volatile),
        ("pg_backend_pid", vec![], Int4, Stable),
        ("pg_postmaster_start_time", vec![], Type::TimestampTz(None), Stable),
        ("pg_cancel_backend", vec![Int4], Bool, Volatile),
        ("pg_terminate_backend", vec![Int4], Bool, Volatile),
        ("pg_blocking_pids", vec![Int4], Type::array_of(Int4), Volatile),
        ("pg_sleep", vec![Float8], Void, Volatile),
        ("pg_export_snapshot", vec![], Text, Volatile),
        ("txid_current", vec![], Int8, Stable),
        ("pg_advisory_unlock_all", vec![], Void, Volatile),
        ("damson_rebalance", vec![], Int4, Volatile),
        ("damson_catalog", vec![], Text, Volatile),
        ("damson_replace_catalog", vec![Text], Void, Volatile),
    ];
    for (name, returns) in ADVISORY_LOCKS {
        signatures.extend([vec![Int8], vec![Int4, Int4]].map(|key| (name, key, returns.clone(), Volatile)));
    }
    (FIRST_OID..).zip(signatures).map(|(oid, (name, arguments, returns, volatility))| {
        let returns_set = matches!(returns, Type::Record(_));
        let function = Definition::Function(Function {
            returns_set,
            ..Function::internal(&arguments, returns, volatility)
        });
        Object::new(Oid(oid), name, oids::PG_CATALOG, oids::ADMINISTRATOR, function)
    })
}

impl Session {
    /// Runs a function for a batch of rows. `view` is what the calling statement sees.
    pub async fn call(
        self: &Rc<Self>,
        call: SessionCall<'_>,
        view: (&Snapshot, StatementNumber),
    ) -> Result<ArrayRef> {
        let name = call.function.name.as_str();
        let arguments: Vec<_> =
            (0..call.args.rows).map(|row| row_of(&call.args, call.arg_types, row)).collect();
        let is_ours = || {
            let catalog = self.master.catalog();
            let mut namesakes = catalog.named(oids::PG_CATALOG, damson_catalog::Namespace::Function, name);
            namesakes.any(|function| (FIRST_OID..FIRST_OID + 100).contains(&function.oid.0))
        };
        let mut results = Vec::with_capacity(arguments.len());
        match call.function.oid {
            Some(oid) => {
                results =
                    Box::pin(routine::call_function(self, oid, arguments, call.arg_types, call.result, view))
                        .await?
            }
            None if matches!(name, "nextval" | "nextval_identity") => {
                // An identity column's sequence needs no privilege beyond that on its table.
                let needed: &[_] =
                    if name == "nextval" { &[Privileges::USAGE, Privileges::UPDATE] } else { &[] };
                for run in arguments.chunk_by(|a, b| a == b) {
                    results.extend(self.next_values(&run[0][0], run.len(), needed).await?);
                }
            }
            None if !is_ours() => return Box::pin(system::call(self, call)).await,
            None => {
                for arguments in &arguments {
                    results.push(self.call_built_in(name, arguments).await?);
                }
            }
        }
        Ok(rows::column(call.result, &results))
    }

    async fn call_built_in(&self, name: &str, arguments: &[Value]) -> Result<Value> {
        use Value::{Bool, Float, Int, List, Null, Text};
        let (catalog, settings, void) = (self.catalog()?, self.settings(), Text(String::new()));
        let name_of = |oid: &Oid| catalog.get(*oid).map_or(Null, |object| Text(object.name.clone()));
        Ok(match (name, arguments) {
            ("set_config", [Text(name), value, local]) => {
                self.set(
                    name,
                    if let Text(value) = value { Some(value) } else { None },
                    *local == Bool(true),
                )?;
                Text(self.show(name)?)
            }
            _ if arguments.iter().any(Value::is_null) => Null,
            ("currval", [Int(oid)]) => Int(self.current_value(*oid)?),
            ("pg_sequence_last_value", [Int(oid)]) => {
                let position = self
                    .master
                    .sequences
                    .position(&self.sequence(*oid, &[Privileges::USAGE, Privileges::SELECT])?.1);
                if position.called { Int(position.last) } else { Null }
            }
            ("gp_read_error_log", [Text(table)]) => {
                let table = self.table_with(table, Privileges::SELECT)?;
                List(self.master.error_log.read(table.oid, &table.name))
            }
            ("gp_truncate_error_log", [Text(table)]) => {
                Bool(self.master.truncate_error_log(self.table_with(table, Privileges::TRUNCATE)?.oid))
            }
            ("lastval", []) => Int(self.drawn.borrow().1.ok_or_else(|| not_drawn("lastval".into()))?),
            ("setval", [Int(oid), Int(last), rest @ ..]) => self
                .set_value(*oid, Position { last: *last, called: rest != [Bool(false)] })
                .await
                .map(|()| Int(*last))?,
            ("current_setting", [Text(name), Bool(true)]) => self.show(name).map_or(Null, Text),
            ("current_setting", [Text(name), ..]) => Text(self.show(name)?),
            ("current_user", []) => name_of(&settings.current_user()),
            ("session_user", []) => name_of(&settings.session_user),
            ("current_database", []) => name_of(&self.login.database),
            ("current_schema", []) => self.search_path().explicit.first().map_or(Null, name_of),
            ("current_schemas", [Bool(true)]) => {
                List(self.search_path().schemas.iter().map(name_of).collect())
            }
            ("current_schemas", [_]) => List(self.search_path().explicit.iter().map(name_of).collect()),
            ("current_query", []) => Text(self.activity.borrow().query.to_string()),
            ("pg_backend_pid", []) => Int(self.pid.into()),
            ("pg_postmaster_start_time", []) => Int(self.master.started),
            ("pg_cancel_backend", [Int(pid)]) => Bool(self.signal_session(*pid, Session::cancel).await?),
            ("pg_terminate_backend", [Int(pid)]) => {
                Bool(self.signal_session(*pid, Session::terminate).await?)
            }
            ("pg_blocking_pids", [Int(pid)]) => List(
                locks::blockers(&self.master, *pid as i32).into_iter().map(|pid| Int(pid.into())).collect(),
            ),
            ("pg_sleep", [Float(seconds)]) => {
                damson_reactor::sleep(Duration::try_from_secs_f64(seconds.min(1e9)).unwrap_or_default())
                    .await;
                void
            }
            ("pg_export_snapshot", []) => Text(self.export_snapshot()),
            ("txid_current", []) => Int(self.transaction_id().0 as i64),
            ("damson_rebalance", []) => {
                self.require_superuser("rebalance").map(|()| Int(self.master.monitor.rebalance() as i64))?
            }
            ("damson_catalog", []) => Text(self.dump_catalog()?),
            ("damson_replace_catalog", [Text(lines)]) => self.replace_catalog(lines).await.map(|()| void)?,
            ("pg_advisory_unlock_all", []) => {
                self.master.locks.release_session_locks(self.pid);
                void
            }
            (_, [Int(key)]) => self.advisory_lock(name, *key, false).await?.map_or(void, Bool),
            (_, [Int(high), Int(low)]) => {
                self.advisory_lock(name, high << 32 | i64::from(*low as u32), true).await?.map_or(void, Bool)
            }
            _ => return Err(Error::internal(format!("function {name} was given the wrong arguments"))),
        })
    }

    fn table_with(&self, name: &str, needed: Privileges) -> Result<Arc<Object>> {
        let (catalog, found) = (self.catalog()?, system::find_object(self, ObjectKind::Class, name)?);
        let table = if let Value::Int(oid) = found { catalog.get(Oid(oid as u32)) } else { None };
        let table = table.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist"))
        })?;
        catalog.require(self.settings().current_user(), table, needed).map(|()| table.clone())
    }

    /// A sequence on which the role has at least one of `privileges`.
    fn sequence(&self, oid: i64, privileges: &[Privileges]) -> Result<(Arc<Object>, Sequence)> {
        let catalog = self.catalog()?;
        let missing =
            || Error::new(SqlState::UNDEFINED_TABLE, format!("relation with OID {oid} does not exist"));
        let object = catalog.get(Oid(oid as u32)).ok_or_else(missing)?;
        let wrong =
            || Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is not a sequence", object.name));
        let sequence = object.sequence().ok_or_else(wrong)?.clone();
        let held = catalog.privileges(self.settings().current_user(), object);
        let is_allowed =
            privileges.is_empty() || privileges.iter().any(|&privilege| held.contains(privilege));
        if is_allowed { Ok((object.clone(), sequence)) } else { Err(object.denied()) }
    }

    async fn next_values(&self, oid: &Value, count: usize, needed: &[Privileges]) -> Result<Vec<Value>> {
        let Value::Int(oid) = *oid else { return Ok(vec![Value::Null; count]) };
        let (object, sequence) = self.sequence(oid, needed)?;
        if !object.temporary {
            self.check_writable("nextval()")?;
        }
        let values = self.master.sequences.next(&object.name, &sequence, count).await?;
        let mut drawn = self.drawn.borrow_mut();
        drawn.1 = values.last().copied();
        drawn.0.extend(values.last().map(|&last| (object.oid, last)));
        Ok(values.into_iter().map(Value::Int).collect())
    }

    fn current_value(&self, oid: i64) -> Result<i64> {
        let (object, _) = self.sequence(oid, &[Privileges::USAGE, Privileges::SELECT])?;
        let value = self.drawn.borrow().0.get(&object.oid).copied();
        value.ok_or_else(|| not_drawn(format!("currval of sequence \"{}\"", object.name)))
    }

    async fn set_value(&self, oid: i64, position: Position) -> Result<()> {
        let (object, sequence) = self.sequence(oid, &[Privileges::UPDATE])?;
        if !object.temporary {
            self.check_writable("setval()")?;
        }
        self.master.sequences.set(&object.name, &sequence, position).await?;
        self.drawn.borrow_mut().0.extend(position.called.then_some((object.oid, position.last)));
        Ok(())
    }

    async fn signal_session(&self, pid: i64, signal: fn(&Session)) -> Result<bool> {
        let Some(target) = self.master.session(pid as i32) else {
            let warning =
                Error::new(SqlState::WARNING, format!("PID {pid} is not a PostgreSQL backend process"));
            self.notify(crate::wire::backend::Severity::Warning, &warning);
            return Ok(false);
        };
        let (catalog, role) = (self.catalog()?, self.settings().current_user());
        if !catalog.is_superuser(role)
            && (catalog.is_superuser(target.login.user) || !catalog.acts_as(role, target.login.user))
        {
            let message = "must be a member of the role whose process is being signalled, and a superuser if that role is";
            return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
        }
        signal(&target);
        // A session that signals itself is interrupted here.
        tokio::task::yield_now().await;
        Ok(true)
    }

    /// `None` for the functions that return nothing.
    async fn advisory_lock(&self, function: &str, key: i64, pair: bool) -> Result<Option<bool>> {
        let lock = Lock {
            owner: self.pid,
            target: Lockable::Advisory { database: self.login.database, key, pair },
            mode: if function.ends_with("_shared") { LockMode::Share } else { LockMode::Exclusive },
            for_session: !function.contains("_xact_"),
        };
        if function.contains("_unlock") {
            return Ok(Some(self.master.locks.release(lock)));
        }
        if self.master.locks.advisory_count() >= MAX_ADVISORY_LOCKS {
            let message = format!("sessions may hold at most {MAX_ADVISORY_LOCKS} advisory locks in all");
            return Err(Error::new(SqlState::OUT_OF_MEMORY, message));
        }
        if function.contains("_try_") {
            return Ok(Some(self.master.locks.try_acquire(lock).is_some()));
        }
        self.master.locks.acquire(lock).await;
        Ok(None)
    }
}

fn not_drawn(what: String) -> Error {
    Error::new(
        SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
        format!("{what} is not yet defined in this session"),
    )
}
