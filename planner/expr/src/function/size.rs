//! Refuses results that would be too large before any of them is made.

use arrow_array::Array;
use damson_types::view_builder::MAX_VALUE_BYTES;
use damson_types::views::Views;
use damson_types::{Result, Type, Value};
use memchr::memmem;

use super::{Call, FUNCTIONS, Row};
use crate::errors::check_size;
use crate::{Expr, ExprKind, Settings, Volatility, eval};

const MAX_CHARACTER_BYTES: usize = 4;

/// For a kernel that writes `bytes` up to `most_times`. `times` finds how often, and is asked only if that may matter.
#[inline]
pub(super) fn check_copies(bytes: usize, most_times: usize, times: impl FnOnce() -> usize) -> Result<()> {
    if bytes * most_times > MAX_VALUE_BYTES { check_size(bytes * times()) } else { Ok(()) }
}

/// How a function's result comes to be larger than any of its arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    /// The first argument, as often as the second says.
    Repeats,
    /// As many characters as the second argument says, unless the third is empty.
    Pads,
    /// All that are not NULL.
    Joins,
    /// Likewise, with the first between each two of the others.
    Separates,
    /// The second in place of a part of the first.
    Overlays,
    /// The third in place of each occurrence of the second in the first.
    Replaces,
}

/// What is known of a call's arguments.
trait Sizes {
    fn count(&self) -> usize;
    /// The least bytes that an argument's text has, or `None` if it may be NULL.
    fn bytes(&self, arg: usize) -> Option<usize>;
    fn number(&self, arg: usize) -> Option<usize>;
}

impl Growth {
    /// Whether the batch is worth a pass of `least_bytes`. It is judged from the longest value of each argument.
    pub(super) fn may_overflow(self, call: &Call) -> bool {
        let longest = |arg: usize| match has_bytes(&call.arg_types[arg]) {
            true => longest_value(&call.args[arg].values),
            false => 0,
        };
        let all = || (0..call.args.len()).map(longest).sum::<usize>();
        let most = match self {
            Growth::Repeats | Growth::Pads => return true,
            Growth::Joins | Growth::Overlays => all(),
            Growth::Separates => all() + call.args.len() * longest(0),
            Growth::Replaces => longest(0) * longest(2).max(1),
        };
        most.saturating_mul(call.rows) > MAX_VALUE_BYTES
    }

    /// A row's result has at least this many.
    pub(super) fn least_bytes(self, r: &Row) -> usize {
        match self {
            Growth::Overlays => {
                let removed = r.number_or(3, r.bytes(1).len());
                r.bytes(1).len() + r.bytes(0).len().saturating_sub(MAX_CHARACTER_BYTES * removed)
            }
            Growth::Replaces if !r.bytes(1).is_empty() && r.bytes(2).len() > r.bytes(1).len() => {
                let occurrences = memmem::find_iter(r.bytes(0), r.bytes(1)).count();
                r.bytes(0).len() + occurrences * (r.bytes(2).len() - r.bytes(1).len())
            }
            _ => self.least_from(r).unwrap_or(0),
        }
    }

    /// `None` if the result may be NULL, or if its size depends on more than the arguments' sizes.
    fn least_from(self, args: &impl Sizes) -> Option<usize> {
        let present = |from: usize| (from..args.count()).filter_map(|arg| args.bytes(arg));
        match self {
            Growth::Repeats => Some(args.bytes(0)?.saturating_mul(args.number(1)?)),
            Growth::Pads => args.bytes(0).and(Some(args.number(1)? * args.bytes(2)?.min(1))),
            Growth::Joins => Some(present(0).fold(0, usize::saturating_add)),
            Growth::Separates => {
                let separator = args.bytes(0)?;
                let sum = present(1)
                    .fold(0, |sum: usize, bytes| sum.saturating_add(bytes).saturating_add(separator));
                Some(sum.saturating_sub(separator))
            }
            Growth::Overlays | Growth::Replaces => None,
        }
    }
}

fn has_bytes(ty: &Type) -> bool {
    matches!(ty, Type::Text | Type::Varchar(_) | Type::Bytea)
}

fn longest_value(column: &dyn Array) -> usize {
    Views::of(column).views.iter().map(|&view| Views::length(view)).max().unwrap_or(0)
}

impl Row<'_> {
    /// The bytes of an argument that is a string, and 0 for NULL and other types.
    pub(super) fn string_bytes(&self, arg: usize) -> usize {
        if has_bytes(self.ty(arg)) && !self.is_null(arg) { self.bytes(arg).len() } else { 0 }
    }

    fn number_or(&self, arg: usize, default: usize) -> usize {
        self.int_or(arg, default as i64).max(0) as usize
    }
}

impl Sizes for Row<'_> {
    fn count(&self) -> usize {
        Row::count(self)
    }

    fn bytes(&self, arg: usize) -> Option<usize> {
        (!self.is_null(arg)).then(|| self.string_bytes(arg))
    }

    fn number(&self, arg: usize) -> Option<usize> {
        Some(self.number_or(arg, 0))
    }
}

/// Fails if an expression over constants is sure to make too large a value, as `repeat('x', 1000000000) ||
/// repeat('y', 1000000000)` is. It makes none of the arguments either.
pub fn check_constant_size(expr: &Expr) -> Result<()> {
    constant_bytes(expr).map_or(Ok(()), check_size)
}

/// `None` if it may be NULL.
fn constant_bytes(expr: &Expr) -> Option<usize> {
    match &expr.kind {
        ExprKind::Constant(Value::Null) => None,
        ExprKind::Constant(Value::Text(text)) if expr.ty == Type::Text => Some(text.len()),
        ExprKind::Constant(_) => Some(0),
        ExprKind::Call(function) => {
            let growth = FUNCTIONS.get(function.0).entry.growth?;
            let is_sized = |arg: &&Expr| function.is_strict() && has_bytes(&arg.ty);
            let bytes: Vec<_> =
                stacker::maybe_grow(64 << 10, 1 << 20, || expr.args.iter().map(constant_bytes).collect());
            let may_be_null =
                expr.args.iter().zip(&bytes).any(|(arg, bytes)| is_sized(&arg) && bytes.is_none());
            growth.least_from(&Constants { args: &expr.args, bytes }).filter(|_| !may_be_null)
        }
        _ => None,
    }
}

struct Constants<'a> {
    args: &'a [Expr],
    bytes: Vec<Option<usize>>,
}

impl Sizes for Constants<'_> {
    fn count(&self) -> usize {
        self.args.len()
    }

    fn bytes(&self, arg: usize) -> Option<usize> {
        self.bytes[arg]
    }

    /// Only arithmetic on constants is worked out.
    fn number(&self, arg: usize) -> Option<usize> {
        let is_plain = |part: &Expr| {
            matches!(part.ty, Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_))
                && !matches!(
                    part.kind,
                    ExprKind::Column(_) | ExprKind::Parameter(_) | ExprKind::SessionCall(_)
                )
                && part.own_volatility() == Volatility::Immutable
        };
        let number = Some(&self.args[arg]).filter(|number| number.walk().all(is_plain))?;
        match eval::constant(number, &Settings::default(), &[]) {
            Ok(Value::Int(number)) => Some(number.max(0) as usize),
            _ => None,
        }
    }
}
