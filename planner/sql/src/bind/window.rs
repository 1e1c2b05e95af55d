//! Window functions, and the windows and frames that they run over.

use damson_expr::resolve::{self, FunctionKind};
use damson_expr::{CastKind, Expr, ExprKind, SortKey, Volatility};
use damson_plan::window::{Exclusion, Frame, FrameBound, FrameUnit, Window, WindowCall, WindowFunction};
use damson_types::{Error, Result, SqlState, Type, Value};
use sqlparser::ast::{self, WindowFrameBound, WindowFrameUnits};

use super::call::{Written, no_such_function};
use super::expr::{known, typed};
use super::scope::Clause;
use super::select::require_equality;
use super::{Binder, fail};
use crate::parse::MARKER;

#[derive(Clone, Default)]
pub struct Specification {
    partition: Vec<Expr>,
    order: Vec<SortKey>,
    frame: Option<Frame>,
}

const FUNCTIONS: [(&str, WindowFunction); 11] = [
    ("row_number", WindowFunction::RowNumber),
    ("rank", WindowFunction::Rank),
    ("dense_rank", WindowFunction::DenseRank),
    ("percent_rank", WindowFunction::PercentRank),
    ("cume_dist", WindowFunction::CumeDist),
    ("ntile", WindowFunction::Ntile),
    ("lag", WindowFunction::Lag),
    ("lead", WindowFunction::Lead),
    ("first_value", WindowFunction::FirstValue),
    ("last_value", WindowFunction::LastValue),
    ("nth_value", WindowFunction::NthValue),
];

pub fn is_window_function(name: &str) -> bool {
    FUNCTIONS.iter().any(|(known, _)| *known == name)
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    fail(SqlState::WINDOWING_ERROR, message)
}

impl Binder<'_> {
    pub(super) fn window_clause(&mut self, definitions: &[ast::NamedWindowDefinition]) -> Result<()> {
        for ast::NamedWindowDefinition(name, definition) in definitions {
            if self.named_window(&name.value).is_ok() {
                return invalid(format!("window \"{}\" is already defined", name.value));
            }
            let specification = match definition {
                ast::NamedWindowExpr::NamedWindow(other) => self.named_window(&other.value)?,
                ast::NamedWindowExpr::WindowSpec(syntax) => self.specification(syntax)?,
            };
            self.level().windows.push((name.value.clone(), specification));
        }
        Ok(())
    }

    fn named_window(&mut self, name: &str) -> Result<Specification> {
        match self.level().windows.iter().find(|(known, _)| known == name) {
            Some((_, specification)) => Ok(specification.clone()),
            None => fail(SqlState::UNDEFINED_OBJECT, format!("window \"{name}\" does not exist")),
        }
    }

    pub(super) fn window_call(&mut self, written: &Written, window: &ast::WindowType) -> Result<Expr> {
        let clause = self.level().clause;
        if clause != Clause::Output {
            return invalid(format!("window functions are not allowed in {}", clause.name()));
        }
        let arguments = Clause::Grouped("the arguments of a window function");
        let mark = self.literal_mark();
        let (function, mut args, ty) = self.in_clause(arguments, |binder| binder.window_function(written))?;
        self.fix_moments(mark, &mut args)?;
        let Specification { partition, order, frame } = match window {
            ast::WindowType::NamedWindow(name) => self.named_window(&name.value)?,
            ast::WindowType::WindowSpec(syntax) => self.specification(syntax)?,
        };
        let (start, end) = (FrameBound::Unbounded, FrameBound::CurrentRow);
        let frame =
            frame.unwrap_or(Frame { unit: FrameUnit::Range, start, end, exclusion: Exclusion::NoOthers });
        let (column, call) = (self.ids.column(ty.clone()), WindowCall { function, args, frame, ty });
        let window = Window { partition, order, calls: vec![(column.id, call)] };
        let id = self.level().pending.add_window(window);
        Ok(Expr::column(id, column.ty))
    }

    fn window_function(&mut self, written: &Written) -> Result<(WindowFunction, Vec<Expr>, Type)> {
        let (name, built_in) = (written.name.last(), self.may_be_built_in(&written.name));
        if written.distinct || !written.order.is_empty() || !written.within_group.is_empty() {
            return Err(Error::unsupported("DISTINCT, ORDER BY or WITHIN GROUP in a window function's call"));
        }
        let Some((_, function)) = FUNCTIONS.into_iter().find(|(known, _)| built_in && *known == name) else {
            return match resolve::kind(name).filter(|_| built_in) {
                Some(FunctionKind::Aggregate) => {
                    let call = self.aggregate_call(written)?;
                    Ok((WindowFunction::Aggregate(call.clone()), vec![], call.ty))
                }
                None if self.routines(&written.name)?.is_empty() => {
                    Err(no_such_function(name, &self.arguments(written.args)?.values))
                }
                _ => fail(
                    SqlState::WRONG_OBJECT_TYPE,
                    format!("OVER specified, but {name} is not a window function nor an aggregate function"),
                ),
            };
        };
        if written.filter.is_some() {
            return Err(Error::unsupported("FILTER on a window function that is not an aggregate"));
        }
        let given = if written.is_star() { vec![] } else { self.arguments(written.args)?.values };
        let (args, ty) =
            signature(&function, given.clone())?.ok_or_else(|| no_such_function(name, &given))?;
        Ok((function, args, ty))
    }

    fn specification(&mut self, syntax: &ast::WindowSpec) -> Result<Specification> {
        let ast::WindowSpec { window_name, partition_by, order_by, window_frame } = syntax;
        let name = window_name.as_ref().map_or("", |name| &name.value);
        let (base, exclusion) = name.split_once(MARKER).unwrap_or((name, ""));
        let mut window = if base.is_empty() { Specification::default() } else { self.named_window(base)? };
        if window.frame.is_some() {
            return invalid(format!("cannot copy window \"{base}\" because it has a frame clause"));
        }
        if !base.is_empty()
            && (!partition_by.is_empty() || (!order_by.is_empty() && !window.order.is_empty()))
        {
            return invalid(format!("cannot override PARTITION BY or ORDER BY clause of window \"{base}\""));
        }
        self.in_clause(Clause::Grouped("window definitions"), |binder| {
            for key in partition_by {
                window.partition.push(known(binder.expr(key)?)?);
            }
            window.partition.iter().try_for_each(require_equality)?;
            window.order.extend(binder.sort_keys(order_by)?);
            window.frame = window_frame
                .as_ref()
                .map(|frame| binder.frame(frame, exclusion, &mut window.order))
                .transpose()?;
            Ok(window)
        })
    }

    fn frame(&mut self, syntax: &ast::WindowFrame, exclusion: &str, order: &mut [SortKey]) -> Result<Frame> {
        let ast::WindowFrame { units, start_bound, end_bound } = syntax;
        let end_bound = end_bound.as_ref().unwrap_or(&WindowFrameBound::CurrentRow);
        check_bounds(start_bound, end_bound)?;
        let unit = match units {
            WindowFrameUnits::Rows => FrameUnit::Rows,
            WindowFrameUnits::Range => FrameUnit::Range,
            WindowFrameUnits::Groups if order.is_empty() => {
                return invalid("GROUPS mode requires an ORDER BY clause");
            }
            WindowFrameUnits::Groups => FrameUnit::Groups,
        };
        let exclusion = match exclusion {
            "current" => Exclusion::CurrentRow,
            "group" => Exclusion::Group,
            "ties" => Exclusion::Ties,
            _ => Exclusion::NoOthers,
        };
        let mut bounds =
            [self.frame_bound(start_bound, unit, order)?, self.frame_bound(end_bound, unit, order)?];
        if unit == FrameUnit::Range {
            unify_range(&mut bounds, order)?;
        }
        let [start, end] = bounds;
        Ok(Frame { unit, start, end, exclusion })
    }

    fn frame_bound(
        &mut self,
        bound: &WindowFrameBound,
        unit: FrameUnit,
        order: &[SortKey],
    ) -> Result<FrameBound> {
        let (offset, preceding) = match bound {
            WindowFrameBound::CurrentRow => return Ok(FrameBound::CurrentRow),
            WindowFrameBound::Preceding(None) | WindowFrameBound::Following(None) => {
                return Ok(FrameBound::Unbounded);
            }
            WindowFrameBound::Preceding(Some(offset)) => (offset, true),
            WindowFrameBound::Following(Some(offset)) => (offset, false),
        };
        let offset = self.in_clause(Clause::Bare("a window frame's offset"), |binder| binder.expr(offset))?;
        if offset.columns().next().is_some() {
            if matches!(self.frame.origin, super::Origin::Function(_)) {
                return Err(Error::unsupported(
                    "a frame offset that varies among the calls of a SQL function",
                ));
            }
            return fail(
                SqlState::INVALID_COLUMN_REFERENCE,
                "a window frame's offset must not contain variables",
            );
        }
        let value = match (unit, order) {
            (FrameUnit::Range, [key]) => range_bound(key, offset, preceding)?,
            (FrameUnit::Range, _) => {
                return invalid("RANGE with offset PRECEDING/FOLLOWING requires exactly one ORDER BY column");
            }
            _ => typed(offset, &Type::Int8, "ROWS")?,
        };
        Ok(if preceding { FrameBound::Preceding(value) } else { FrameBound::Following(value) })
    }
}

/// The arguments as the executor takes them, and the result's type.
fn signature(function: &WindowFunction, mut args: Vec<Expr>) -> Result<Option<(Vec<Expr>, Type)>> {
    use WindowFunction::*;
    let count_at = usize::from(*function != Ntile);
    if let Some(count) = args.get_mut(count_at) {
        if !resolve::can_cast(&count.ty, &Type::Int4, CastKind::Implicit) {
            return Ok(None);
        }
        *count = resolve::coerce(count.clone(), &Type::Int4, CastKind::Implicit)?;
    }
    let ty = match (function, args.as_slice()) {
        (RowNumber | Rank | DenseRank, []) => return Ok(Some((args, Type::Int8))),
        (PercentRank | CumeDist, []) => return Ok(Some((args, Type::Float8))),
        (Ntile, [_]) => return Ok(Some((args, Type::Int4))),
        (FirstValue | LastValue | Lag | Lead, [value]) | (NthValue | Lag | Lead, [value, _]) => {
            match known(value.clone())?.ty {
                // These two are held otherwise without their modifiers.
                ty @ (Type::Numeric(_) | Type::Char(_)) => ty,
                ty => ty.bare(),
            }
        }
        (Lag | Lead, [value, _, default]) => match resolve::common_type("lag", [&value.ty, &default.ty]) {
            Ok(ty) => ty,
            Err(_) => return Ok(None),
        },
        _ => return Ok(None),
    };
    for value in args.iter_mut().step_by(2) {
        *value = resolve::coerce(value.clone(), &ty, CastKind::Implicit)?;
    }
    Ok(Some((args, ty)))
}

fn check_bounds(start: &WindowFrameBound, end: &WindowFrameBound) -> Result<()> {
    use WindowFrameBound::{CurrentRow, Following, Preceding};
    match (start, end) {
        (Following(None), _) => invalid("frame start cannot be UNBOUNDED FOLLOWING"),
        (_, Preceding(None)) => invalid("frame end cannot be UNBOUNDED PRECEDING"),
        (CurrentRow, Preceding(_)) => invalid("frame starting from current row cannot have preceding rows"),
        (Following(_), Preceding(_) | CurrentRow) => {
            invalid("frame starting from following row cannot have preceding rows")
        }
        _ => Ok(()),
    }
}

/// The value of the order's key at which a `RANGE` frame ends.
fn range_bound(key: &SortKey, offset: Expr, preceding: bool) -> Result<Expr> {
    // Integers widen, so that a bound beyond the key's type is no error.
    let (key_type, offset_type) = match &key.expr.ty {
        Type::Int2 | Type::Int4 => (Type::Int8, Type::Int8),
        Type::Int8 if offset.ty.is_integer() || offset.ty == Type::Unknown => {
            (Type::Numeric(None), Type::Numeric(None))
        }
        Type::Numeric(_) => (key.expr.ty.clone(), Type::Numeric(None)),
        Type::Float4 | Type::Float8 => (Type::Float8, Type::Float8),
        Type::Date | Type::Timestamp(_) | Type::TimestampTz(_) | Type::Interval => {
            (key.expr.ty.clone(), Type::Interval)
        }
        Type::Time(_) => (Type::Interval, Type::Interval),
        _ => (Type::Void, Type::Void),
    };
    if key_type == Type::Void || !resolve::can_cast(&offset.ty, &offset_type, CastKind::Implicit) {
        let (key, offset) = (key.expr.ty.name(), offset.ty.name());
        return Err(Error::unsupported(format!(
            "RANGE with an offset of type {offset} on a column of type {key}"
        )));
    }
    let offset = checked_offset(resolve::coerce(offset, &offset_type, CastKind::Implicit)?)?;
    let value = resolve::coerce(key.expr.clone(), &key_type, CastKind::Implicit)?;
    resolve::operator(if preceding == key.descending { "+" } else { "-" }, vec![value, offset])
}

/// Fails at once if it can tell, and otherwise gives an offset that fails when it runs.
fn checked_offset(offset: Expr) -> Result<Expr> {
    let constant = |text: &str| {
        resolve::coerce(
            Expr::constant(Value::Text(text.into()), Type::Unknown),
            &offset.ty.bare(),
            CastKind::Implicit,
        )
    };
    let test = |operator, text| resolve::operator(operator, vec![offset.clone(), constant(text)?]);
    let invalid = (
        SqlState::INVALID_PRECEDING_OR_FOLLOWING_SIZE,
        "invalid preceding or following size in window function",
    );
    let mut faults = vec![
        (offset.clone().null_test(), (SqlState::NULL_VALUE_NOT_ALLOWED, "frame offset must not be null")),
        (test("<", "0")?, invalid),
    ];
    if matches!(offset.ty, Type::Float8 | Type::Numeric(_)) {
        faults.push((test("=", "NaN")?, invalid));
        faults.push((
            test("=", "Infinity")?,
            (SqlState::FEATURE_NOT_SUPPORTED, "an infinite frame offset is not supported"),
        ));
    }
    let raise = |(state, message): (_, &str)| {
        Expr::new(ExprKind::Raise(state), vec![Expr::text(message)], offset.ty.clone())
    };
    let arms = faults.into_iter().flat_map(|(test, fault)| [test, raise(fault)]);
    let checked = Expr::new(ExprKind::Case, arms.chain([offset.clone()]).collect(), offset.ty.clone());
    let is_fixed = offset.volatility() == Volatility::Immutable
        && !offset.walk().any(|part| matches!(part.kind, ExprKind::Parameter(_)));
    if is_fixed {
        damson_expr::eval::constant(&checked, &Default::default(), &[]).map(|_| offset)
    } else {
        Ok(checked)
    }
}

/// Gives the order's key and the bounds on it one type.
fn unify_range(bounds: &mut [FrameBound; 2], order: &mut [SortKey]) -> Result<()> {
    let mut values: Vec<&mut Expr> = bounds
        .iter_mut()
        .filter_map(|bound| {
            if let FrameBound::Preceding(value) | FrameBound::Following(value) = bound {
                Some(value)
            } else {
                None
            }
        })
        .collect();
    let Some(ty) = values.first().map(|value| value.ty.bare()) else { return Ok(()) };
    values.push(&mut order[0].expr);
    for value in values {
        *value = resolve::coerce(value.clone(), &ty, CastKind::Implicit)?;
    }
    Ok(())
}
