//! Window functions that return another row's value.

use damson_plan::window::{WindowCall, WindowFunction};
use damson_types::column::NO_ROW;
use damson_types::{ArrayRef, Error, Result, SqlState, column};

use super::Sorted;
use super::frame::Frames;

/// An optional integer argument, which is 1 if left out.
fn counts(args: &[ArrayRef]) -> impl Fn(u32) -> Option<i64> {
    let counts = args.get(1).and_then(|counts| Some((column::integers(counts)?, counts.nulls())));
    move |row| match &counts {
        Some((values, nulls)) => {
            nulls.is_none_or(|nulls| nulls.is_valid(row as usize)).then(|| values[row as usize])
        }
        None => Some(1),
    }
}

/// `lag` and `lead`.
pub(super) async fn shifted(sorted: &Sorted<'_>, call: &WindowCall) -> Result<ArrayRef> {
    let args = sorted.evaluate(&call.args).await?;
    let (distance, sign) = (counts(&args), if call.function == WindowFunction::Lag { -1 } else { 1 });
    // Defaults follow the values in one column.
    let (values, first_default) = match args.get(2) {
        Some(defaults) => {
            (column::concat(&call.ty, &[args[0].clone(), defaults.clone()]), Some(sorted.rows.rows as u32))
        }
        None => (args[0].clone(), None),
    };
    let sources = sorted
        .map_places(|place| {
            let Some(distance) = distance(place.row) else { return NO_ROW };
            let source = u32::try_from(i64::from(place.row).saturating_add(distance.saturating_mul(sign)))
                .ok()
                .filter(|source| place.partition.contains(source));
            source.or(first_default.map(|first| first + place.row)).unwrap_or(NO_ROW)
        })
        .await;
    Ok(sorted.take(&values, &call.ty, &sources).await)
}

/// `first_value`, `last_value` and `nth_value`.
pub(super) async fn in_frame(sorted: &Sorted<'_>, call: &WindowCall) -> Result<ArrayRef> {
    let args = sorted.evaluate(&call.args).await?;
    let (frames, nth) = (Frames::new(sorted, &call.frame).await?, counts(&args));
    let source = |row: u32| {
        let mut rows = frames.parts(row as usize).into_iter().flatten();
        Ok(match (&call.function, nth(row)) {
            (WindowFunction::LastValue, _) => rows.next_back(),
            (_, Some(nth @ 1..)) => rows.nth(nth as usize - 1),
            (_, Some(_)) => {
                return Err(Error::new(
                    SqlState::INVALID_ARGUMENT_FOR_NTH_VALUE_FUNCTION,
                    "argument of nth_value must be greater than zero",
                ));
            }
            (_, None) => None,
        }
        .unwrap_or(NO_ROW))
    };
    let mut failure = Ok(());
    let or_fail = |row: usize| {
        source(row as u32).unwrap_or_else(|error| {
            failure = Err(error);
            NO_ROW
        })
    };
    let sources = sorted.job.context.generate(sorted.rows.rows, or_fail).await;
    failure?;
    Ok(sorted.take(&args[0], &call.ty, &sources).await)
}
