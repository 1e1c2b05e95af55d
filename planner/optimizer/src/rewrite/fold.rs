//! Simplifies expressions: folds constants, and gives conditions the forms that scans and joins recognise.

use damson_expr::function::check_constant_size;
use damson_expr::{CastKind, Comparison, Expr, ExprKind, Settings, Volatility, eval};
use damson_types::{Type, Value};

use crate::Execution;
use crate::scalar::{self, integer_range, is_fixed, is_integer};

const MICROSECONDS_IN_A_DAY: i64 = 86_400_000_000;

pub struct Folder<'a> {
    execution: Option<Execution<'a>>,
    client_parameters: u32,
    no_settings: Settings,
}

impl<'a> Folder<'a> {
    pub fn new(execution: Option<Execution<'a>>, client_parameters: u32) -> Folder<'a> {
        Folder { execution, client_parameters, no_settings: Settings::default() }
    }

    pub fn fold(&self, expr: &mut Expr) {
        match expr.kind {
            ExprKind::Constant(_) | ExprKind::Column(_) => return,
            ExprKind::Case => return self.case(expr),
            _ if let Err(error) = check_constant_size(expr) => {
                return *expr = Expr::raise(&error, expr.ty.clone());
            }
            _ => expr.args.iter_mut().for_each(|arg| self.fold(arg)),
        }
        if let Some(value) = self.value_of(expr) {
            (expr.kind, expr.args) = (ExprKind::Constant(value), vec![]);
            return;
        }
        match expr.kind {
            ExprKind::And => connective(expr, true),
            ExprKind::Or => {
                connective(expr, false);
                factor(expr);
            }
            ExprKind::Not => negation(expr),
            ExprKind::Compare(_) => comparison(expr),
            ExprKind::InList if expr.args.len() == 2 => {
                expr.kind = ExprKind::Compare(Comparison::Equal);
                comparison(expr);
            }
            ExprKind::InList => uncast(expr, Comparison::Equal),
            ExprKind::Like { .. } => {
                if let Type::Varchar(_) = scalar::without_widening(&expr.args[0]).ty {
                    expr.args[0] = scalar::without_widening(&expr.args[0]).clone();
                }
            }

            ExprKind::Coalesce if expr.args[0].as_constant().is_some_and(|value| !value.is_null()) => {
                replace_by_arg(expr, 0)
            }
            _ => {}
        }
    }

    /// Drops the arms that cannot be taken, without folding them.
    fn case(&self, expr: &mut Expr) {
        let mut args = std::mem::take(&mut expr.args).into_iter();
        while let Some(mut first) = args.next() {
            self.fold(&mut first);
            let Some(mut result) = args.next() else {
                expr.args.push(first);
                break;
            };
            let is_last = match first.as_constant() {
                Some(Value::Bool(true)) => true,
                Some(_) => continue,
                None => {
                    expr.args.push(first);
                    false
                }
            };
            self.fold(&mut result);
            expr.args.push(result);
            if is_last {
                break;
            }
        }
        if expr.args.len() == 1 {
            expr.kind = ExprKind::Coalesce;
            replace_by_arg(expr, 0);
        }
    }

    /// Folds each conjunct, and splits those that become conjunctions.
    pub fn fold_all(&self, condition: Vec<Expr>) -> Vec<Expr> {
        let mut folded = Vec::with_capacity(condition.len());
        for mut term in condition {
            self.fold(&mut term);
            folded.extend(term.into_conjuncts());
        }
        folded
    }

    /// An expression that fails is left to fail at run time, if any row reaches it.
    fn value_of(&self, expr: &Expr) -> Option<Value> {
        match expr.kind {
            ExprKind::Parameter(number) if number < self.client_parameters => {
                return self.execution?.parameters.get(number as usize).cloned();
            }
            ExprKind::Column(_) | ExprKind::Constant(_) | ExprKind::Parameter(_) => return None,
            ExprKind::SessionCall(_) | ExprKind::Raise(_) => return None,
            _ if expr.args.iter().any(|arg| arg.as_constant().is_none()) => return None,
            ExprKind::IsNull => return Some(Value::Bool(expr.args[0].as_constant()?.is_null())),
            _ => {}
        }
        let settings = match (expr.own_volatility(), self.execution) {
            (Volatility::Immutable | Volatility::Stable, Some(execution)) => execution.settings,
            (Volatility::Immutable, None) => &self.no_settings,
            _ => return None,
        };
        eval::constant(expr, settings, &[]).ok()
    }
}

fn replace_by_arg(expr: &mut Expr, place: usize) {
    if expr.args[place].ty == expr.ty || expr.args[place].as_constant().is_some() {
        let arg = expr.args.swap_remove(place);
        (expr.kind, expr.args) = (arg.kind, arg.args);
    }
}

/// Simplifies `AND`, whose neutral value is true, or `OR`.
fn connective(expr: &mut Expr, neutral: bool) {
    let mut terms = Vec::with_capacity(expr.args.len());
    for term in std::mem::take(&mut expr.args) {
        match term.kind {
            ExprKind::Constant(Value::Bool(value)) if value == neutral => {}
            ExprKind::Constant(Value::Bool(_)) => return *expr = term,
            _ if term.kind == expr.kind => terms.extend(term.args),
            _ => terms.push(term),
        }
    }
    *expr = if neutral { Expr::all(terms) } else { Expr::any(terms) };
}

fn conjuncts(expr: &Expr) -> &[Expr] {
    if expr.kind == ExprKind::And { &expr.args } else { std::slice::from_ref(expr) }
}

/// Takes out of an `OR` the conjuncts that all its arms have, and makes a list of equalities into `IN`.
fn factor(expr: &mut Expr) {
    if expr.kind != ExprKind::Or || scalar::is_volatile(expr) {
        return;
    }
    let tested = expr.args[0].args.first();
    let tests_it = |arm: &Expr| {
        (scalar::as_equality(arm).is_some() || arm.kind == ExprKind::InList)
            && arm.args.first() == tested
            && arm.args[1..].iter().all(|item| item.as_constant().is_some())
    };
    if expr.args.iter().all(tests_it) {
        let items = expr.args.iter().flat_map(|arm| &arm.args[1..]);
        return *expr =
            Expr::new(ExprKind::InList, tested.into_iter().chain(items).cloned().collect(), Type::Bool);
    }
    let in_all = |term: &&Expr| expr.args[1..].iter().all(|arm| conjuncts(arm).contains(term));
    let common: Vec<Expr> = conjuncts(&expr.args[0]).iter().filter(in_all).cloned().collect();
    if !common.is_empty() {
        let rest =
            |arm: &Expr| Expr::all(conjuncts(arm).iter().filter(|term| !common.contains(term)).cloned());
        let mut remainder = Expr::new(ExprKind::Or, expr.args.iter().map(rest).collect(), Type::Bool);
        connective(&mut remainder, false);
        *expr = Expr::all(common.into_iter().chain(remainder.into_conjuncts()));
    }
}

fn negation(expr: &mut Expr) {
    let inner = &mut expr.args[0];
    inner.kind = match inner.kind {
        ExprKind::Not => return *expr = inner.args.remove(0),
        ExprKind::Compare(Comparison::Equal) => ExprKind::Compare(Comparison::NotEqual),
        ExprKind::Compare(Comparison::NotEqual) => ExprKind::Compare(Comparison::Equal),
        ExprKind::Compare(Comparison::Less) => ExprKind::Compare(Comparison::GreaterOrEqual),
        ExprKind::Compare(Comparison::LessOrEqual) => ExprKind::Compare(Comparison::Greater),
        ExprKind::Compare(Comparison::Greater) => ExprKind::Compare(Comparison::LessOrEqual),
        ExprKind::Compare(Comparison::GreaterOrEqual) => ExprKind::Compare(Comparison::Less),
        ExprKind::And | ExprKind::Or => {
            for term in &mut inner.args {
                *term = std::mem::replace(term, Expr::boolean(true)).negated();
                negation(term);
            }
            if inner.kind == ExprKind::And { ExprKind::Or } else { ExprKind::And }
        }
        _ => return,
    };
    *expr = expr.args.remove(0);
}

/// Puts the side that reads columns first, and bares it.
fn comparison(expr: &mut Expr) {
    let ExprKind::Compare(mut operator) = expr.kind else { return };
    if !scalar::reads_columns(&expr.args[0]) && expr.args[1].as_constant().is_none() {
        operator = operator.mirrored();
        expr.args.swap(0, 1);
    }
    match (operator, expr.args[1].as_constant()) {
        (Comparison::Same, Some(Value::Null)) => return *expr = expr.args.remove(0).null_test(),
        (_, Some(Value::Null)) => return *expr = Expr::null(Type::Bool),
        (Comparison::Equal, Some(Value::Bool(true))) => return *expr = expr.args.remove(0),
        _ => {}
    }
    expr.kind = ExprKind::Compare(operator);
    uncast(expr, operator);
}

/// Moves a cast from the first argument to the others, where that changes no result.
fn uncast(expr: &mut Expr, comparison: Comparison) {
    let (first, others) = expr.args.split_first().expect("a comparison has arguments");
    let ExprKind::Cast(_) = first.kind else { return };
    let narrowed: Option<Vec<Expr>> = others.iter().map(|other| narrow(other, first, comparison)).collect();
    if let Some(narrowed) = narrowed {
        expr.args = [expr.args[0].args.remove(0)].into_iter().chain(narrowed).collect();
    }
}

/// What to compare the argument of `cast` with, in place of comparing `cast` with `other`.
fn narrow(other: &Expr, cast: &Expr, comparison: Comparison) -> Option<Expr> {
    let ty = &cast.args[0].ty;
    let integer = |value: i64| Expr::constant(Value::Int(value), ty.clone());
    match (ty, &cast.ty, other.as_constant()) {
        _ if !is_fixed(other) => None,
        (Type::Numeric(_), Type::Numeric(None), _) => Some(other.clone()),
        (Type::Varchar(_), Type::Text, Some(value)) => {
            Some(Expr::constant(value.clone(), Type::Varchar(None)))
        }
        (Type::Varchar(_), Type::Text, None) => {
            Some(other.clone().cast(Type::Varchar(None), CastKind::Implicit))
        }
        (Type::Char(Some(_)), Type::Char(None), Some(Value::Text(text))) => {
            Some(Expr::constant(Value::Text(text.trim_end_matches(' ').into()), ty.clone()))
        }
        (Type::Char(Some(_)), Type::Text, Some(Value::Text(text))) if !text.ends_with(' ') => {
            Some(Expr::constant(Value::Text(text.clone()), ty.clone()))
        }
        (Type::Date, Type::Timestamp(_), Some(&Value::Int(time))) if time != i64::MIN && time != i64::MAX => {
            rounded(time.into(), MICROSECONDS_IN_A_DAY.into(), comparison).map(integer)
        }
        (_, _, Some(value)) if is_integer(ty) && scalar::without_widening(cast).ty == *ty => {
            let whole = match value {
                Value::Int(value) => *value,
                Value::Numeric(number) => {
                    let (digits, scale) = number.to_scaled()?;
                    rounded(digits, 10i128.checked_pow(scale.try_into().ok()?)?, comparison)?
                }
                _ => return None,
            };
            integer_range(ty).contains(&whole).then(|| integer(whole))
        }
        _ => None,
    }
}

/// The whole number that whole numbers compare with as they do with `amount / unit`.
fn rounded(amount: i128, unit: i128, comparison: Comparison) -> Option<i64> {
    let floor = amount.div_euclid(unit);
    let whole = match comparison {
        _ if amount.rem_euclid(unit) == 0 => floor,
        Comparison::LessOrEqual | Comparison::Greater => floor,
        Comparison::Less | Comparison::GreaterOrEqual => floor + 1,
        Comparison::Equal | Comparison::NotEqual | Comparison::Same => return None,
    };
    whole.try_into().ok()
}
