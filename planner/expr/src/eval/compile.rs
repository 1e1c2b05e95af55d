//! Turns expressions into steps that are ready to run.

use std::cell::RefCell;

use damson_types::ids::ColumnId;
use damson_types::{ArrayRef, Batch, Error, Result, Type, Value, rows};
use foldhash::{HashMap, HashMapExt};
use futures::FutureExt;

use super::entries::Entries;
use super::in_list::ValueSet;
use super::like::Pattern;
use super::run::Frame;
use super::{Operand, Session};
use crate::{Expr, ExprKind, Volatility, cast};

pub struct Step {
    pub action: Action,
    pub args: Vec<Step>,
    pub arg_types: Vec<Type>,
    pub ty: Type,
    /// The positions of the batch's columns that it reads, in order.
    pub reads: Vec<usize>,
    /// Running it on more rows than needed, or fewer times, changes nothing but errors.
    pub pure: bool,
    /// How many steps it has in all.
    pub size: usize,
    /// Where a frame keeps its result, if an equal step occurs elsewhere.
    pub shared: Option<usize>,
    /// The last dictionary that it ran on, and its results, or `None` if it failed on an entry.
    pub last_dictionary: RefCell<Option<(ArrayRef, Option<Entries>)>>,
}

pub enum Action {
    Input(usize),
    Constant(ArrayRef),
    /// `IN` with a constant list.
    Member(ValueSet),
    /// `LIKE` with a constant pattern.
    Match(Pattern),
    General(ExprKind),
}

/// The steps, and how many results they share.
pub fn compile(exprs: Vec<&Expr>, input: &[ColumnId], session: &dyn Session) -> Result<(Vec<Step>, usize)> {
    let mut compiler = Compiler { input: Positions::new(input), session, shared: repeated(&exprs) };
    let steps = exprs.into_iter().map(|expr| compiler.step(expr)).collect::<Result<_>>()?;
    Ok((steps, compiler.shared.len()))
}

/// Hashing a subexpression costs its size, so sharing is not sought in larger ones than this.
const MAX_SHARED_NODES: usize = 64;

fn repeated<'e>(exprs: &[&'e Expr]) -> HashMap<&'e Expr, usize> {
    let (mut seen, mut shared) = (foldhash::HashSet::default(), HashMap::new());
    for expr in exprs.iter().flat_map(|expr| expr.walk()).filter(|expr| may_share(expr)) {
        if !seen.insert(expr) {
            let next = shared.len();
            shared.entry(expr).or_insert(next);
        }
    }
    shared
}

fn may_share(expr: &Expr) -> bool {
    !expr.args.is_empty() && expr.walk().nth(MAX_SHARED_NODES).is_none()
}

/// Finds columns by id: by a search among few, and by a map among many.
struct Positions<'a> {
    ids: &'a [ColumnId],
    map: HashMap<ColumnId, usize>,
}

impl<'a> Positions<'a> {
    fn new(ids: &'a [ColumnId]) -> Self {
        let mapped = if ids.len() > 64 { ids } else { &[] };
        Positions { ids, map: mapped.iter().enumerate().map(|(position, id)| (*id, position)).collect() }
    }

    fn of(&self, id: ColumnId) -> Result<usize> {
        let found = self.map.get(&id).copied().or_else(|| self.ids.iter().position(|known| *known == id));
        found
            .ok_or_else(|| Error::internal(format!("an expression reads column {id}, which its input lacks")))
    }
}

struct Compiler<'a, 'e> {
    input: Positions<'a>,
    session: &'a dyn Session,
    shared: HashMap<&'e Expr, usize>,
}

impl Compiler<'_, '_> {
    fn step(&mut self, expr: &Expr) -> Result<Step> {
        stacker::maybe_grow(64 << 10, 1 << 20, || self.compile_step(expr))
    }

    fn compile_step(&mut self, expr: &Expr) -> Result<Step> {
        let constant = |value: &Value| Action::Constant(rows::column(&expr.ty, std::slice::from_ref(value)));
        let literals = (expr.kind == ExprKind::InList).then(|| ValueSet::of_literals(&expr.args)).flatten();
        let compiled = if literals.is_some() { &expr.args[..1] } else { &expr.args };
        let mut args: Vec<Step> = compiled.iter().map(|arg| self.step(arg)).collect::<Result<_>>()?;
        let action = match &expr.kind {
            _ if let Some(set) = literals => Action::Member(set),
            ExprKind::Column(id) => Action::Input(self.input.of(*id)?),
            ExprKind::Constant(value) => constant(value),
            ExprKind::Parameter(number) => match self.session.parameter(*number) {
                Ok(value) => constant(&value),
                // Its subquery failed, which matters only if a row comes here.
                Err(error) => return self.step(&Expr::raise(&error, expr.ty.clone())),
            },
            ExprKind::Cast(_) if cast::keeps_values(&expr.args[0].ty, &expr.ty) => return Ok(args.remove(0)),
            kind => specialize(kind, &mut args, &expr.args),
        };
        let mut step = Step::new(action, args, expr);
        if step.pure && step.reads.is_empty() && !matches!(step.action, Action::Constant(_)) {
            // An error waits until a row really reaches the expression.
            let folded = Frame::new(&Batch::new(vec![], 1), 0, self.session).evaluate(&step).now_or_never();
            if let Some(Ok(Operand { values, .. })) = folded {
                return Ok(Step::new(Action::Constant(damson_types::column::flatten(&values)), vec![], expr));
            }
        }
        if step.pure && !step.reads.is_empty() && !self.shared.is_empty() && may_share(expr) {
            step.shared = self.shared.get(expr).copied();
        }
        Ok(step)
    }
}

/// Prepares what a constant pattern or list allows, and drops those arguments.
fn specialize(kind: &ExprKind, args: &mut Vec<Step>, exprs: &[Expr]) -> Action {
    let constants = || args[1..].iter().map(Step::as_constant).collect::<Option<Vec<ArrayRef>>>();
    let prepared = match kind {
        ExprKind::InList => constants().map(|list| Action::Member(ValueSet::new(&list, exprs))),
        ExprKind::Like { ignore_case } => {
            constants().and_then(|list| match rows::get(&list[0], &Type::Text, 0) {
                Value::Text(pattern) => Pattern::new(&pattern, *ignore_case).ok().map(Action::Match),
                _ => None,
            })
        }
        _ => None,
    };
    if prepared.is_some() {
        args.truncate(1);
    }
    prepared.unwrap_or_else(|| Action::General(kind.clone()))
}

impl Step {
    fn new(action: Action, args: Vec<Step>, expr: &Expr) -> Step {
        let mut reads: Vec<usize> = args.iter().flat_map(|arg| &arg.reads).copied().collect();
        if let Action::Input(position) = action {
            reads.push(position);
        }
        reads.sort_unstable();
        reads.dedup();
        let acts =
            expr.own_volatility() == Volatility::Volatile || matches!(expr.kind, ExprKind::SessionCall(_));
        Step {
            action,
            size: 1 + args.iter().map(|arg| arg.size).sum::<usize>(),
            pure: !acts && args.iter().all(|arg| arg.pure),
            arg_types: expr.args.iter().take(args.len()).map(|arg| arg.ty.clone()).collect(),
            args,
            ty: expr.ty.clone(),
            reads,
            shared: None,
            last_dictionary: RefCell::new(None),
        }
    }

    fn as_constant(&self) -> Option<ArrayRef> {
        if let Action::Constant(value) = &self.action { Some(value.clone()) } else { None }
    }
}
