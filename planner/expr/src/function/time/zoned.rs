//! Functions of times with a time zone.

use damson_types::calendar::{self, DAY};
use damson_types::{Result, Type, zoned_time};

use super::{given_zone, local_now, swapped, timestamp};
use crate::function::{Function, Row, functions};

pub const LIST: &[Function] = functions! {
    "+(timetz, interval) timetz" => Int(|r| Ok(moved(r.int(0), r.interval(1).micros % DAY))),
    "-(timetz, interval) timetz" => Int(|r| Ok(moved(r.int(0), -(r.interval(1).micros % DAY)))),
    "+(date, timetz) timestamptz" => Int(|r| match (timestamp(r, 0)?, zoned_time::unpack(r.int(1))) {
        (midnight, (time, offset)) if calendar::is_finite(midnight) => calendar::checked_timestamp(midnight.checked_add(time - offset)),
        (infinity, _) => Ok(infinity),
    }),
    "+(interval, timetz) timetz; +(timetz, date) timestamptz" => Rewrite(|args| swapped("+", args)),
    "timezone($, timetz) timetz for text interval" [stable] => Int(|r| {
        let ((time, old), new) = (zoned_time::unpack(r.int(1)), given_zone(r)?.offset_at(r.context.now));
        Ok(zoned_time::pack((time - old + new).rem_euclid(DAY), new))
    }),
};

fn moved(value: i64, micros: i64) -> i64 {
    let (time, offset) = zoned_time::unpack(value);
    zoned_time::pack((time + micros).rem_euclid(DAY), offset)
}

/// A cast to or from `timetz`. A plain time takes the offset that the session's zone has at that time today.
pub fn cast(r: &Row) -> Result<i64> {
    let (time, offset) = match (r.ty(0), r.int(0)) {
        (Type::TimeTz(_), value) => zoned_time::unpack(value),
        (Type::Time(_), time) => (time, r.zone().offset_of_local(local_now(r).div_euclid(DAY) * DAY + time)),
        (_, infinity) if !calendar::is_finite(infinity) => return r.null(),
        (_, instant) => (r.zone().to_local(instant).rem_euclid(DAY), r.zone().offset_at(instant)),
    };
    Ok(match r.call.result {
        Type::TimeTz(digits) => zoned_time::pack(calendar::round_seconds(time, *digits), offset),
        Type::Time(digits) => calendar::round_seconds(time, *digits),
        other => unreachable!("timetz has no cast to {other}"),
    })
}
