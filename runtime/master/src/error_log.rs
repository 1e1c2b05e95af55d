//! The input rows that loads with `LOG ERRORS` have set aside, for `gp_read_error_log`.
//!
//! As in Greenplum, the log is outside transactions: it keeps the rows of a load that is later rolled back.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};

use damson_types::copy::RejectedRow;
use damson_types::ids::Oid;
use damson_types::{RecordField, Result, Type, Value};

use crate::Master;
use crate::store::{Contents, Edit};

const PREFIX: &str = "error_log/";

/// A table's log keeps its newest rows, and the start of each.
const KEPT_ROWS: usize = 10_000;
const KEPT_ROW_BYTES: usize = 2048;

/// With the start of the statement that rejected it.
type Entry = (i64, RejectedRow);

pub struct ErrorLog(RefCell<HashMap<Oid, VecDeque<Entry>>>);

impl ErrorLog {
    pub fn load(contents: &Contents) -> Result<ErrorLog> {
        Ok(ErrorLog(RefCell::new(contents.all::<(Oid, _)>(PREFIX)?.into_iter().collect())))
    }

    pub fn row_type() -> Type {
        let fields = [
            ("cmdtime", Type::TimestampTz(None)),
            ("relname", Type::Text),
            ("filename", Type::Text),
            ("linenum", Type::Int4),
            ("bytenum", Type::Int4),
            ("errmsg", Type::Text),
            ("rawdata", Type::Text),
            ("rawbytes", Type::Bytea),
        ];
        Type::Record(fields.map(|(name, ty)| RecordField { name: name.into(), ty }).into())
    }

    /// Records of `row_type`.
    pub fn read(&self, table: Oid, name: &str) -> Vec<Value> {
        let record = |(time, row): &Entry| {
            let (text, bytes) = match damson_types::text::utf8(&row.data) {
                Ok(text) => (Value::Text(text.into()), Value::Null),
                Err(_) => (Value::Null, Value::Bytes(row.data.clone())),
            };
            let file = Value::Text(row.source.as_ref().map_or("<stdin>", |(_, file)| file).into());
            let (line, message) =
                (Value::Int(row.line.min(i32::MAX as u64) as i64), Value::Text(row.message.clone()));
            Value::List(vec![
                Value::Int(*time),
                Value::Text(name.into()),
                file,
                line,
                Value::Null,
                message,
                text,
                bytes,
            ])
        };
        self.0.borrow().get(&table).into_iter().flatten().map(record).collect()
    }
}

impl Master {
    /// `loaded` is the table for the rows that came from no external table.
    pub async fn log_rejects(
        &self,
        loaded: Option<Oid>,
        time: i64,
        mut rows: Vec<RejectedRow>,
    ) -> Result<()> {
        let edits = {
            let (mut logs, mut tables) = (self.error_log.0.borrow_mut(), std::collections::BTreeSet::new());
            rows.sort_by_key(|row| row.line);
            for mut row in rows {
                let Some(table) = row.source.as_ref().map(|(table, _)| *table).or(loaded) else { continue };
                row.data.truncate(KEPT_ROW_BYTES);
                let log = logs.entry(table).or_default();
                log.drain(..(log.len() + 1).saturating_sub(KEPT_ROWS));
                log.push_back((time, row));
                tables.insert(table);
            }
            tables.iter().map(|table| Edit::put(format!("{PREFIX}{table}"), &(table, &logs[table]))).collect()
        };
        self.store.write(edits).await
    }

    /// Returns whether there was a log.
    pub fn truncate_error_log(&self, table: Oid) -> bool {
        let had_log = self.error_log.0.borrow_mut().remove(&table).is_some();
        if had_log {
            // Nobody waits to hear of a failure, so the deletion must go with a later write.
            let (store, deletion) = (self.store.clone(), Edit::Delete(format!("{PREFIX}{table}")));
            self.store.write_then(vec![deletion.clone()], move |result| {
                if result.is_err() {
                    store.defer(deletion);
                }
            });
        }
        had_log
    }
}
