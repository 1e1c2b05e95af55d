//! Counts the bad rows that one segment sets aside, against Greenplum's reject limit.

use damson_types::copy::{RejectLimit, RejectedRow};
use damson_types::{Error, Result, SqlState};

/// A percentage is judged only after this many rows.
const PERCENT_SAMPLE_ROWS: u64 = 300;

/// A load that starts with this many bad rows has the wrong format, whatever the limit.
const HOPELESS_ROWS: u64 = 1000;

pub struct Rejects {
    limit: Option<RejectLimit>,
    total: u64,
    unreported: u64,
    log: Vec<RejectedRow>,
}

impl Rejects {
    pub fn new(limit: Option<RejectLimit>) -> Rejects {
        Rejects { limit, total: 0, unreported: 0, log: Vec::new() }
    }

    /// Sets aside the segment's row number `rows_read`, or fails the load.
    pub fn add(&mut self, error: Error, line: u64, data: &[u8], rows_read: u64) -> Result<()> {
        let Some(limit) = self.limit else { return Err(error) };
        self.total += 1;
        self.unreported += 1;
        let is_reached = match limit.is_percent {
            true => rows_read > PERCENT_SAMPLE_ROWS && self.total * 100 >= limit.count * rows_read,
            false => self.total >= limit.count,
        };
        if is_reached || (self.total == HOPELESS_ROWS && rows_read == HOPELESS_ROWS) {
            let reason =
                if is_reached { "segment reject limit reached" } else { "all first 1000 rows were rejected" };
            let mut failure =
                Error::new(SqlState::REJECT_LIMIT_REACHED, format!("{reason}, aborting operation"));
            failure.context = error.context.clone();
            return Err(failure.detail(format!("Last error was: {}", error.message)));
        }
        if limit.log_errors {
            self.log.push(RejectedRow {
                source: None,
                line,
                message: error.message.clone(),
                data: data.to_vec(),
            });
        }
        Ok(())
    }

    pub fn take(&mut self) -> (u64, Vec<RejectedRow>) {
        (std::mem::take(&mut self.unreported), std::mem::take(&mut self.log))
    }
}
