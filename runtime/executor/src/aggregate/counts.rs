//! Plain counts share one count of each group's rows, and each takes away its argument's NULLs.

use arrow_array::types::Int64Type;
use damson_expr::aggregate::{AggregateCall, AggregateFunction};
use damson_types::{ArrayRef, column};

pub fn is_plain_count(call: &AggregateCall) -> bool {
    call.function == AggregateFunction::Count
        && call.filter.is_none()
        && !call.distinct
        && call.order.is_empty()
}

/// `count(*)`.
pub fn count_rows() -> AggregateCall {
    let (function, ty) = (AggregateFunction::Count, damson_types::Type::Int8);
    AggregateCall { function, args: vec![], distinct: false, filter: None, order: vec![], ty }
}

pub fn without_nulls(rows: &ArrayRef, nulls: &ArrayRef) -> ArrayRef {
    let [rows, nulls] = [rows, nulls].map(|counts| column::integers(counts).expect("counts are integers"));
    column::primitive::<Int64Type>(
        rows.iter().zip(nulls.iter()).map(|(rows, nulls)| rows - nulls).collect::<Vec<_>>(),
        None,
    )
}
