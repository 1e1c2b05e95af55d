//! The batches to send, in the layouts that a scan produces.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type, UInt16Type};
use arrow_array::{ArrayRef, DictionaryArray, StringViewArray};
use clap::ValueEnum;
use damson_types::Batch;
use damson_types::column::{compact, decimal64, primitive};
use tpchgen::generators::{LineItem, LineItemGenerator};

/// A few megabytes, which the senders go round and round.
const DISTINCT_ROWS: usize = 32_768;

#[derive(Clone, Copy, ValueEnum)]
pub enum Rows {
    /// All 16 columns of TPC-H's lineitem
    Lineitem,
    /// Eight random 64-bit integers, which no encoding shrinks
    Random,
}

impl Rows {
    pub fn batches(self, rows: usize) -> Vec<Batch> {
        let random =
            |_| primitive::<Int64Type>(rand::random_iter().take(DISTINCT_ROWS).collect::<Vec<i64>>(), None);
        let columns = match self {
            Rows::Lineitem => lineitem(),
            Rows::Random => (0..8).map(random).collect(),
        };
        let own = |batch: Batch| Batch::new(batch.columns.iter().map(compact).collect(), rows);
        Batch::new(columns, DISTINCT_ROWS).chunks(rows).map(own).collect()
    }
}

fn lineitem() -> Vec<ArrayRef> {
    let items: Vec<LineItem> = LineItemGenerator::new(1.0, 1, 1).iter().take(DISTINCT_ROWS).collect();
    let key = |field: fn(&LineItem) -> i64| {
        primitive::<Int64Type>(items.iter().map(field).collect::<Vec<_>>(), None)
    };
    let small = |field: fn(&LineItem) -> i32| {
        primitive::<Int32Type>(items.iter().map(field).collect::<Vec<_>>(), None)
    };
    let money = |field: fn(&LineItem) -> i64| decimal64(items.iter().map(field).collect::<Vec<_>>(), 2, None);
    let coded = |field: for<'a> fn(&'a LineItem) -> &'a str| -> ArrayRef {
        let values = Vec::from_iter(items.iter().map(field).collect::<BTreeSet<_>>());
        let codes: Vec<u16> =
            items.iter().map(|item| values.partition_point(|value| *value < field(item)) as u16).collect();
        Arc::new(DictionaryArray::<UInt16Type>::new(codes.into(), Arc::new(StringViewArray::from(values))))
    };
    vec![
        key(|item| item.l_orderkey),
        small(|item| item.l_partkey as i32),
        small(|item| item.l_suppkey as i32),
        small(|item| item.l_linenumber),
        money(|item| item.l_quantity * 100),
        money(|item| item.l_extendedprice.0),
        money(|item| item.l_discount.0),
        money(|item| item.l_tax.0),
        coded(|item| item.l_returnflag),
        coded(|item| item.l_linestatus),
        small(|item| item.l_shipdate.to_unix_epoch()),
        small(|item| item.l_commitdate.to_unix_epoch()),
        small(|item| item.l_receiptdate.to_unix_epoch()),
        coded(|item| item.l_shipinstruct),
        coded(|item| item.l_shipmode),
        Arc::new(StringViewArray::from_iter_values(items.iter().map(|item| item.l_comment))),
    ]
}
