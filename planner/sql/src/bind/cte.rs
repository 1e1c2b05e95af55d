//! `WITH` queries, recursive and data-modifying ones included.

use damson_plan::logical::{Column, Cte, Node, Operator, SetKind};
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast::{self, SetExpr};

use super::query::{Tail, common_types, set_kind};
use super::scope::{Item, Named};
use super::select::require_equality;
use super::{Binder, Relation, fail, refuse};

/// What the name of a `WITH` query means.
pub struct Binding {
    name: String,
    columns: Vec<(String, Type)>,
    meaning: Meaning,
}

enum Meaning {
    /// A place in `Binder::ctes`.
    Query(usize),
    /// It writes, and has no `RETURNING`.
    NoRows,
    /// A recursive query within its own step.
    WorkTable { number: u32, read: bool, levels: usize },
    /// A recursive query anywhere else within itself.
    Unfinished,
    /// Later in the same `WITH RECURSIVE`.
    Later,
}

impl Binder<'_> {
    /// Runs `work` with the `WITH` queries in sight. Only those at the `top` of a statement may write.
    pub(super) fn with(
        &mut self,
        with: Option<&ast::With>,
        top: bool,
        work: impl FnOnce(&mut Self) -> Result<Relation>,
    ) -> Result<Relation> {
        let Some(ast::With { with_token: _, recursive, cte_tables }) = with else { return work(self) };
        let outer = self.frame.ctes.len();
        let announced = cte_tables.iter().filter(|_| *recursive).map(|cte| cte.alias.name.value.clone());
        self.frame.ctes.extend(announced.map(|name| Binding {
            name,
            columns: vec![],
            meaning: Meaning::Later,
        }));
        let first = self.frame.ctes.len();
        let result = cte_tables
            .iter()
            .try_for_each(|cte| self.define(cte, *recursive, top, first))
            .and_then(|()| work(self));
        self.frame.ctes.truncate(outer);
        result
    }

    fn define(&mut self, cte: &ast::Cte, recursive: bool, top: bool, first: usize) -> Result<()> {
        let ast::Cte { alias, query, from, materialized, closing_paren_token: _ } = cte;
        refuse(from.is_some(), "FROM after a WITH query")?;
        let name = alias.name.value.clone();
        if self.frame.ctes[first..].iter().any(|earlier| earlier.name == name) {
            return fail(
                SqlState::DUPLICATE_ALIAS,
                format!("WITH query name \"{name}\" specified more than once"),
            );
        }
        let writes = top && is_write(&query.body);
        let relation = match writes {
            true => self.with(query.with.as_ref(), false, |binder| binder.write(&query.body, false))?,
            false if recursive => self.maybe_recursive(query, alias)?,
            false => self.query(query)?,
        };
        let silent = writes && relation.columns.is_empty();
        let names = column_names(&relation, alias)?;
        let (body, output) = self.materialize(relation)?;
        let columns = names.into_iter().zip(output.iter().map(|column| column.ty.clone())).collect();
        let meaning = if silent { Meaning::NoRows } else { Meaning::Query(self.ctes.len()) };
        let materialized =
            materialized.as_ref().map(|choice| *choice == ast::CteAsMaterialized::Materialized);
        self.ctes.push(Cte { body, output, materialized });
        self.frame.ctes.push(Binding { name, columns, meaning });
        Ok(())
    }

    fn maybe_recursive(&mut self, query: &ast::Query, alias: &ast::TableAlias) -> Result<Relation> {
        let place = self.frame.ctes.len();
        self.frame.ctes.push(Binding {
            name: alias.name.value.clone(),
            columns: vec![],
            meaning: Meaning::Unfinished,
        });
        let relation = match &*query.body {
            SetExpr::SetOperation { left, op: op @ ast::SetOperator::Union, set_quantifier, right }
                if Tail::of(query)?.is_empty() =>
            {
                let (_, all) = set_kind(op, set_quantifier)?;
                self.with(query.with.as_ref(), false, |binder| {
                    binder.recursive_union(place, alias, [left, right], all)
                })
            }
            _ => self.query(query),
        };
        self.frame.ctes.truncate(place);
        relation
    }

    fn recursive_union(
        &mut self,
        place: usize,
        alias: &ast::TableAlias,
        sides: [&SetExpr; 2],
        all: bool,
    ) -> Result<Relation> {
        let mark = self.literal_mark();
        let start = self.body(sides[0], &Tail::default())?;
        let known = |ty: &Type| if *ty == Type::Unknown { Type::Text } else { ty.bare() };
        let types: Vec<Type> = start.columns.iter().map(|column| known(&column.expr.ty)).collect();
        let (number, levels, first_cte) = (self.work_tables, self.frame.levels.len(), self.ctes.len());
        self.work_tables += 1;
        self.frame.ctes[place].columns =
            column_names(&start, alias)?.into_iter().zip(types.clone()).collect();
        self.frame.ctes[place].meaning = Meaning::WorkTable { number, read: false, levels };
        let inputs = vec![start, self.body(sides[1], &Tail::default())?];
        if !matches!(self.frame.ctes[place].meaning, Meaning::WorkTable { read: true, .. }) {
            return self.combine(SetKind::Union, all, inputs, mark);
        }
        if self.ctes[first_cte..].iter().any(|cte| reads_work_table(&cte.body, number)) {
            return Err(Error::unsupported("a recursive reference within an inner WITH query"));
        }
        for ((overall, first), number) in common_types(SetKind::Union, &inputs)?.iter().zip(&types).zip(1..) {
            if !(overall.is_like(first) || (overall.is_string() && first.is_string())) {
                let (name, first, overall) = (&alias.name.value, first.name(), overall.name());
                let message = format!(
                    "recursive query \"{name}\" column {number} has type {first} in non-recursive term but type {overall} overall"
                );
                return Err(Error::new(SqlState::DATATYPE_MISMATCH, message)
                    .hint("Cast the output of the non-recursive term to the correct type."));
            }
        }
        let names = inputs[0].names();
        let (mapping, inputs) = self.line_up(&types, inputs, mark)?;
        let columns = mapping.columns.clone();
        columns.iter().filter(|_| !all).try_for_each(|column| require_equality(&column.expr()))?;
        Ok(Relation::of(
            Node { operator: Operator::Recursive { work_table: number, distinct: !all, mapping }, inputs },
            names,
            &columns,
        ))
    }

    /// Reads the `WITH` query of this name, if one is in sight.
    pub(super) fn cte_scan(&mut self, name: &str) -> Result<Option<(Node, Item)>> {
        let Some(binding) = self.frame.ctes.iter_mut().rfind(|binding| binding.name == name) else {
            return Ok(None);
        };
        let columns: Vec<Column> =
            binding.columns.iter().map(|(_, ty)| self.ids.column(ty.clone())).collect();
        let named = binding
            .columns
            .iter()
            .zip(&columns)
            .map(|((name, _), column)| Named::new(name, column.expr()))
            .collect();
        let misplaced = |problem| {
            fail(
                SqlState::INVALID_RECURSION,
                format!("recursive reference to query \"{name}\" must {problem}"),
            )
        };
        let operator = match &mut binding.meaning {
            Meaning::Query(cte) => Operator::CteScan { cte: *cte, columns },
            Meaning::WorkTable { read: true, .. } => return misplaced("not appear more than once"),
            Meaning::WorkTable { levels, .. }
                if self.frame.levels[*levels..].iter().any(|level| level.clause != super::from::LATERAL) =>
            {
                return misplaced("not appear within a subquery");
            }
            Meaning::WorkTable { number, read, .. } => {
                *read = true;
                Operator::WorkTable { work_table: *number, columns }
            }
            Meaning::Unfinished => {
                return misplaced("be in the last part of a UNION that has no ORDER BY or LIMIT");
            }
            Meaning::Later => {
                return Err(Error::unsupported(format!(
                    "reading WITH query \"{name}\" before its definition"
                )));
            }
            Meaning::NoRows => {
                return Err(Error::unsupported(format!(
                    "reading WITH query \"{name}\", which has no RETURNING clause,"
                )));
            }
        };
        Ok(Some((Node::leaf(operator), Item::new(name, named))))
    }
}

pub fn is_write(body: &SetExpr) -> bool {
    matches!(body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_))
}

fn reads_work_table(node: &Node, number: u32) -> bool {
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        if matches!(node.operator, Operator::WorkTable { work_table, .. } if work_table == number) {
            return true;
        }
        pending.extend(&node.inputs);
    }
    false
}

fn column_names(relation: &Relation, alias: &ast::TableAlias) -> Result<Vec<String>> {
    let columns =
        relation.columns.iter().map(|column| Named::new(&column.name, column.expr.clone())).collect();
    Ok(Item::new("", columns)
        .aliased(Some(alias))?
        .columns
        .iter()
        .map(|column| column.name.clone())
        .collect())
}
