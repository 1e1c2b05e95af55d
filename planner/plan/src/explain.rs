//! `EXPLAIN`, in Greenplum's form.

use std::collections::HashMap;

use damson_types::ids::{ColumnId, SegmentId, SliceId};

use crate::report::Report;
use crate::sliced::Plan;

/// The names of the columns that come from tables.
pub type ColumnNames = HashMap<ColumnId, String>;

#[derive(Clone, Copy)]
pub struct Explain<'a> {
    pub plan: &'a Plan,
    pub names: &'a ColumnNames,
    pub segments: u16,
    /// Shows estimated rows.
    pub costs: bool,
    /// Shows each node's output.
    pub verbose: bool,
    /// For `EXPLAIN ANALYZE`: every run of every slice.
    pub runs: Option<&'a [SliceRun]>,
}

#[derive(Clone, Debug)]
pub struct SliceRun {
    pub slice: SliceId,
    /// `None` for the master.
    pub segment: Option<SegmentId>,
    pub report: Report,
}

impl Explain<'_> {
    /// The caller adds the planning and execution times.
    pub fn lines(&self) -> Vec<String> {
        vec![]
    }
}
