//! Functions of `inet` and `cidr`.

use damson_types::{Network, Result, SqlState, Type};

use super::{Function, Row, functions};
use crate::errors::{bad_argument, fail};
use crate::resolve;

pub const LIST: &[Function] = functions! {
    "<<(inet, inet) bool" => Bool(|r| Ok(holds(r, 1, 0) && arg(r, 1).prefix < arg(r, 0).prefix)),
    ">>(inet, inet) bool" => Bool(|r| Ok(holds(r, 0, 1) && arg(r, 0).prefix < arg(r, 1).prefix)),
    "<<=(inet, inet) bool" => Bool(|r| Ok(holds(r, 1, 0))),
    ">>=(inet, inet) bool" => Bool(|r| Ok(holds(r, 0, 1))),
    "&&(inet, inet) bool" => Bool(|r| Ok(holds(r, 0, 1) || holds(r, 1, 0))),
    "inet_same_family(inet, inet) bool" => Bool(|r| Ok(arg(r, 0).width == arg(r, 1).width)),
    "family(inet) int4" => Int(|r| Ok(arg(r, 0).family().into())),
    "masklen(inet) int4" => Int(|r| Ok(arg(r, 0).prefix.into())),
    "host(inet) text" => Text(|r, out| super::strings::put(&arg(r, 0).host(), out)),
    "network(inet) cidr" => Bytes(|r, out| put(arg(r, 0).without_host(), out)),
    "broadcast(inet) inet" => Bytes(|r, out| {
        let given = arg(r, 0);
        put(Network { address: given.address | given.host_mask(), ..given }, out)
    }),
    "hostmask(inet) inet" => Bytes(|r, out| put(host(r, arg(r, 0).host_mask()), out)),
    "netmask(inet) inet" => Bytes(|r, out| put(host(r, last_address(arg(r, 0)) ^ arg(r, 0).host_mask()), out)),
    "set_masklen($, int4) $ for inet cidr" => Bytes(set_prefix),
    "+(inet, int8) inet" => Bytes(|r, out| put(moved(arg(r, 0), r.int(1).into())?, out)),
    "-(inet, int8) inet" => Bytes(|r, out| put(moved(arg(r, 0), -i128::from(r.int(1)))?, out)),
    "+(int8, inet) inet" => Rewrite(|args| resolve::operator("+", args.into_iter().rev().collect())),
    "-(inet, inet) int8" => Int(|r| match (arg(r, 0), arg(r, 1)) {
        (a, b) if a.width != b.width => bad_argument("cannot subtract inet values of different sizes"),
        (a, b) => i64::try_from(a.address.wrapping_sub(b.address) as i128).or_else(|_| out_of_range()),
    }),
};

fn arg(r: &Row, place: usize) -> Network {
    Network::decode(r.bytes(place))
}

fn put(network: Network, out: &mut Vec<u8>) -> Result<()> {
    out.extend(network.encode());
    Ok(())
}

/// A lone address of the first argument's family.
fn host(r: &Row, address: u128) -> Network {
    let width = arg(r, 0).width;
    Network { width, address, prefix: width }
}

/// Of its family.
fn last_address(network: Network) -> u128 {
    Network { prefix: 0, ..network }.host_mask()
}

/// Whether one argument's network contains or equals the other's.
fn holds(r: &Row, outer: usize, inner: usize) -> bool {
    let (outer, inner) = (arg(r, outer), arg(r, inner));
    outer.width == inner.width
        && outer.prefix <= inner.prefix
        && outer.address ^ inner.address <= outer.host_mask()
}

fn set_prefix(r: &Row, out: &mut Vec<u8>) -> Result<()> {
    let mut network = arg(r, 0);
    network.prefix = match r.int(1) {
        -1 => network.width,
        prefix if (0..=network.width.into()).contains(&prefix) => prefix as u8,
        prefix => return bad_argument(format!("invalid mask length: {prefix}")),
    };
    put(if *r.call.result == Type::Cidr { network.without_host() } else { network }, out)
}

fn moved(network: Network, by: i128) -> Result<Network> {
    match network.address.checked_add_signed(by) {
        Some(address) if address <= last_address(network) => Ok(Network { address, ..network }),
        _ => out_of_range(),
    }
}

fn out_of_range<T>() -> Result<T> {
    fail(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, "result is out of range")
}
