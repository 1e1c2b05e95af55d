//! `GROUP BY`: its keys and grouping sets, and the rewriting of later expressions to read them.

use std::rc::Rc;

use damson_expr::aggregate::{AggregateCall, AggregateFunction};
use damson_expr::{Comparison, Expr, ExprKind};
use damson_plan::logical::{Aggregate, ColumnIds, GroupingSets, Node, Operator};
use damson_types::ids::ColumnId;
use damson_types::{Error, Result, SqlState, Type, Value};
use foldhash::HashMap;
use sqlparser::ast;

use super::expr::{call_of, unnested};
use super::pending::Producer;
use super::scope::{Clause, Item, Scope};
use super::select::{Targets, require_equality};
use super::{Binder, fail, refuse};
use crate::parse::{GROUPING_SETS, KEYWORD_CALL};

const MAX_GROUPING_SETS: usize = 4096;

/// Each set lists places among the keys.
type Sets = Vec<Vec<usize>>;

pub struct Grouping {
    keys: Vec<Expr>,
    sets: Sets,
}

#[derive(Default)]
struct Keys {
    all: Vec<Expr>,
    /// Whether two output columns that hold one expression may both be keys. PostgreSQL keeps them apart.
    has_twins: bool,
}

impl Binder<'_> {
    pub(super) fn group_by(
        &mut self,
        clause: &ast::GroupByExpr,
        targets: &mut Targets,
    ) -> Result<Option<Grouping>> {
        let ast::GroupByExpr::Expressions(items, modifiers) = clause else {
            return refuse(true, "GROUP BY ALL").map(|()| None);
        };
        refuse(!modifiers.is_empty(), "GROUP BY ... WITH")?;
        if items.is_empty() {
            return Ok(None);
        }
        let (mut keys, mut sets, mut distinct) = (Keys::default(), vec![vec![]], false);
        for mut item in items {
            if let ast::Expr::Prefixed { prefix, value } = item
                && prefix.value == "distinct"
            {
                (item, distinct) = (value, true);
            }
            sets = product(&sets, &self.grouping_item(item, targets, &mut keys)?)?;
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        if distinct {
            sets.sort();
            sets.dedup();
        }
        if keys.has_twins && sets.len() > 1 {
            return Err(Error::unsupported("one expression under two names in grouping sets"));
        }
        Ok(Some(Grouping { keys: keys.all, sets }))
    }

    fn grouping_item(&mut self, item: &ast::Expr, targets: &mut Targets, keys: &mut Keys) -> Result<Sets> {
        let mut each = |binder: &mut Self, items: Vec<&ast::Expr>| -> Result<Vec<Sets>> {
            items
                .into_iter()
                .map(|item| binder.nested(|binder| binder.grouping_item(item, targets, keys)))
                .collect()
        };
        if let ast::Expr::Tuple(items) = unnested(item) {
            return each(self, items.iter().collect())?
                .iter()
                .try_fold(vec![vec![]], |sets, next| product(&sets, next));
        }
        if let Some(items) = call_of(item, Some(KEYWORD_CALL), GROUPING_SETS) {
            return product(&vec![vec![]], &each(self, items)?.concat());
        }
        if let Some(items) = call_of(item, None, "rollup") {
            let units: Sets = each(self, items)?.iter().map(|unit| unit.concat()).collect();
            return Ok((0..=units.len().min(MAX_GROUPING_SETS))
                .rev()
                .map(|count| units[..count].concat())
                .collect());
        }
        if let Some(items) = call_of(item, None, "cube") {
            return each(self, items)?
                .iter()
                .try_fold(vec![vec![]], |sets, unit| product(&sets, &vec![unit.concat(), vec![]]));
        }
        let key = self.group_key(item, targets)?;
        let place = keys.all.iter().position(|earlier| *earlier == key).unwrap_or(keys.all.len());
        if place == keys.all.len() {
            keys.all.push(key);
        } else if self.names_output(item)? {
            keys.has_twins |= targets.columns.iter().filter(|column| column.expr == key).count() > 1;
        }
        Ok(vec![vec![place]])
    }

    /// Here a name is an input column before it is an output column.
    fn names_output(&mut self, item: &ast::Expr) -> Result<bool> {
        Ok(match unnested(item) {
            ast::Expr::Identifier(name) => self.level().scope.column(&name.value)?.is_none(),
            other => matches!(other, ast::Expr::Value(_)),
        })
    }

    fn group_key(&mut self, item: &ast::Expr, targets: &mut Targets) -> Result<Expr> {
        let is_input = matches!(unnested(item), ast::Expr::Identifier(_)) && !self.names_output(item)?;
        let key = match if is_input { None } else { targets.find(item, "GROUP BY")? } {
            Some(key) => key,
            None => {
                super::expr::known(self.in_clause(Clause::Rows("GROUP BY"), |binder| binder.expr(item))?)?
            }
        };
        let level = self.level();
        let aggregated =
            level.aggregates.iter().map(|(id, _)| *id).chain(level.groupings.iter().map(|(id, _)| *id));
        if aggregated.into_iter().any(|id| key.columns().any(|column| column == id)) {
            return fail(SqlState::GROUPING_ERROR, "aggregate functions are not allowed in GROUP BY");
        }
        if level.pending.needs(&key, |producer| matches!(producer, Producer::Window(_))) {
            return fail(SqlState::WINDOWING_ERROR, "window functions are not allowed in GROUP BY");
        }
        require_equality(&key)?;
        Ok(key)
    }

    /// Groups `node`, and makes `later`, and all that is pending, read the groups.
    pub(super) fn group(
        &mut self,
        node: Node,
        grouping: Option<Grouping>,
        later: Vec<&mut Expr>,
    ) -> Result<Node> {
        let Grouping { keys, sets } = grouping.unwrap_or(Grouping { keys: vec![], sets: vec![vec![]] });
        let (calls, groupings) =
            (std::mem::take(&mut self.level().aggregates), std::mem::take(&mut self.level().groupings));
        let inputs = calls.iter().flat_map(|(_, call)| {
            call.args.iter().chain(&call.filter).chain(call.order.iter().map(|key| &key.expr))
        });
        let node = self.provide(node, keys.iter().chain(inputs))?;
        let keys: Vec<(ColumnId, Expr)> = keys.into_iter().map(|key| (self.ids.fresh(), key)).collect();
        let index = self.ids.fresh();
        let scope = std::mem::take(&mut self.level().scope);
        let mut rewriter = Rewriter::new(&scope, &keys, &sets, std::mem::take(&mut self.ids));
        for (id, args) in groupings {
            rewriter
                .replacements
                .insert(Expr::column(id, Type::Int4), grouping_bits(&args, &keys, &sets, index)?);
        }
        for expr in later {
            rewriter.rewrite_whole(expr);
        }
        for mut argument in std::mem::take(&mut self.level().direct_arguments) {
            if sets.len() > 1 && argument.columns().any(|id| rewriter.inputs.contains_key(&id)) {
                return Err(Error::unsupported(
                    "a column as the direct argument of an aggregate over grouping sets",
                ));
            }
            rewriter.rewrite(&mut argument);
        }
        self.rewrite_pending(&mut |expr| rewriter.rewrite(expr));
        let Rewriter { ids, determined, ungrouped, .. } = rewriter;
        (self.ids, self.level().scope) = (ids, scope.clone());
        let read: Vec<ColumnId> = determined.iter().flat_map(|(_, call)| call.args[0].columns()).collect();
        let relies = |item: &&Rc<Item>| {
            item.columns.iter().any(|column| column.expr.columns().any(|id| read.contains(&id)))
        };
        self.keys_relied_on.extend(scope.items.iter().filter(relies).filter_map(|item| item.key_index));
        if let Some(id) = ungrouped {
            return Err(ungrouped_error(&scope, id));
        }
        let sets = (sets.len() > 1).then_some(GroupingSets { sets, index });
        Ok(node.then(Operator::Aggregate(Aggregate { keys, calls: [calls, determined].concat(), sets })))
    }
}

fn product(left: &Sets, right: &Sets) -> Result<Sets> {
    if left.len() * right.len() > MAX_GROUPING_SETS {
        return fail(
            SqlState::STATEMENT_TOO_COMPLEX,
            format!("too many grouping sets present (maximum {MAX_GROUPING_SETS})"),
        );
    }
    Ok(left.iter().flat_map(|left| right.iter().map(|right| [left.as_slice(), right].concat())).collect())
}

/// `GROUPING(args)`, from the number of the row's set.
fn grouping_bits(args: &[Expr], keys: &[(ColumnId, Expr)], sets: &Sets, index: ColumnId) -> Result<Expr> {
    let places: Option<Vec<usize>> =
        args.iter().map(|arg| keys.iter().position(|(_, key)| key == arg)).collect();
    let Some(places) = places else {
        return fail(
            SqlState::GROUPING_ERROR,
            "arguments to GROUPING must be grouping expressions of the associated query level",
        );
    };
    let integer = |value: usize| Expr::constant(Value::Int(value as i64), Type::Int4);
    let bits = |set: &Vec<usize>| {
        integer(places.iter().fold(0, |bits, place| bits << 1 | usize::from(!set.contains(place))))
    };
    let is_set = |number: usize| Expr::column(index, Type::Int4).compare(Comparison::Equal, integer(number));
    let mut arms: Vec<Expr> =
        sets.iter().enumerate().skip(1).flat_map(|(number, set)| [is_set(number), bits(set)]).collect();
    arms.push(bits(&sets[0]));
    Ok(if arms.len() == 1 { arms.remove(0) } else { Expr::new(ExprKind::Case, arms, Type::Int4) })
}

struct Rewriter {
    replacements: HashMap<Expr, Expr>,
    /// The columns of `FROM`, and whether a grouped primary key determines each.
    inputs: HashMap<ColumnId, bool>,
    determined: Vec<(ColumnId, AggregateCall)>,
    ungrouped: Option<ColumnId>,
    ids: ColumnIds,
}

impl Rewriter {
    fn new(scope: &Scope, keys: &[(ColumnId, Expr)], sets: &Sets, ids: ColumnIds) -> Rewriter {
        let replacements =
            keys.iter().map(|(id, key)| (key.clone(), Expr::column(*id, key.ty.clone()))).collect();
        let mut inputs: HashMap<_, _> =
            scope.all_columns().flat_map(|named| named.expr.columns()).map(|id| (id, false)).collect();
        let always_grouped = |id: &ColumnId| {
            sets.iter().all(|set| set.iter().any(|place| keys[*place].1.as_column() == Some(*id)))
        };
        for item in
            scope.items.iter().filter(|item| !item.key.is_empty() && item.key.iter().all(always_grouped))
        {
            inputs.extend(item.columns.iter().flat_map(|named| named.expr.columns()).map(|id| (id, true)));
        }
        Rewriter { replacements, inputs, determined: vec![], ungrouped: None, ids }
    }

    /// A constant is a key only where it is a whole output column.
    fn rewrite_whole(&mut self, expr: &mut Expr) {
        match self.replacements.get(expr) {
            Some(replacement) => *expr = replacement.clone(),
            None => self.rewrite(expr),
        }
    }

    fn rewrite(&mut self, expr: &mut Expr) {
        if expr.as_constant().is_some() {
            return;
        }
        if let Some(replacement) = self.replacements.get(expr) {
            *expr = replacement.clone();
            return;
        }
        match expr.as_column().and_then(|id| Some((id, *self.inputs.get(&id)?))) {
            Some((_, true)) => {
                let (column, args, ty) =
                    (self.ids.column(expr.ty.clone()), vec![expr.clone()], expr.ty.clone());
                let call = AggregateCall {
                    function: AggregateFunction::First,
                    args,
                    distinct: false,
                    filter: None,
                    order: vec![],
                    ty,
                };
                self.determined.push((column.id, call));
                self.replacements.insert(std::mem::replace(expr, column.expr()), column.expr());
            }
            Some((id, false)) => self.ungrouped = self.ungrouped.or(Some(id)),
            None => stacker::maybe_grow(256 << 10, 4 << 20, || {
                expr.args.iter_mut().for_each(|arg| self.rewrite(arg))
            }),
        }
    }
}

fn ungrouped_error(scope: &Scope, id: ColumnId) -> Error {
    let name = scope.items.iter().find_map(|item| {
        let column = item
            .columns
            .iter()
            .chain(&item.hidden)
            .find(|named| named.expr.columns().any(|column| column == id))?;
        Some(format!("{}.{}", item.name, column.name))
    });
    let name = name.unwrap_or_default();
    let message =
        format!("column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function");
    Error::new(SqlState::GROUPING_ERROR, message)
}
