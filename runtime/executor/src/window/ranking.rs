//! Window functions that depend only on a row's place.

use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use damson_plan::window::{WindowCall, WindowFunction};
use damson_types::{ArrayRef, Error, Result, SqlState, column};

use super::{Place, Sorted};

pub(super) async fn compute(sorted: &Sorted<'_>, call: &WindowCall) -> Result<ArrayRef> {
    let counts = |values: Vec<i64>| column::primitive::<Int64Type>(values, None);
    let fractions = |values: Vec<f64>| column::primitive::<Float64Type>(values, None);
    let rows_before_peers = |place: &Place| place.peers.start - place.partition.start;
    Ok(match call.function {
        WindowFunction::RowNumber => {
            counts(sorted.map_places(|place| i64::from(place.row - place.partition.start) + 1).await)
        }
        WindowFunction::Rank => {
            counts(sorted.map_places(|place| i64::from(rows_before_peers(place)) + 1).await)
        }
        WindowFunction::DenseRank => {
            counts(sorted.map_places(|place| i64::from(place.group - place.groups.start) + 1).await)
        }
        WindowFunction::PercentRank => fractions(
            sorted
                .map_places(|place| {
                    f64::from(rows_before_peers(place)) / (place.partition.len() - 1).max(1) as f64
                })
                .await,
        ),
        WindowFunction::CumeDist => fractions(
            sorted
                .map_places(|place| {
                    f64::from(place.peers.end - place.partition.start) / place.partition.len() as f64
                })
                .await,
        ),
        _ => tiles(sorted, &sorted.evaluate(&call.args).await?[0]).await?,
    })
}

/// `ntile`. A partition's first row gives the count of tiles, and the first tiles take the spare rows.
async fn tiles(sorted: &Sorted<'_>, counts: &ArrayRef) -> Result<ArrayRef> {
    let values =
        column::integers(counts).ok_or_else(|| Error::internal("the count of tiles is not an integer"))?;
    if sorted
        .partitions
        .ranges()
        .any(|rows| counts.is_valid(rows.start as usize) && values[rows.start as usize] <= 0)
    {
        return Err(Error::new(
            SqlState::INVALID_ARGUMENT_FOR_NTILE_FUNCTION,
            "argument of ntile must be greater than zero",
        ));
    }
    let tiles = sorted
        .map_places(|place| {
            let (rows, row) = (place.partition.len() as i64, i64::from(place.row - place.partition.start));
            let count = values[place.partition.start as usize].max(1);
            let (size, larger_tiles) = (rows / count, rows % count);
            let tile =
                if row < larger_tiles * (size + 1) { row / (size + 1) } else { (row - larger_tiles) / size };
            tile as i32 + 1
        })
        .await;
    let nulls = match counts.nulls() {
        Some(nulls) => {
            Some(sorted.map_places(|place| nulls.is_valid(place.partition.start as usize)).await.into())
        }
        None => None,
    };
    Ok(column::primitive::<Int32Type>(tiles, nulls))
}
