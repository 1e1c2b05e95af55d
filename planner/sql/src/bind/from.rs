//! The entries of `FROM`.

use std::rc::Rc;

use damson_expr::Expr;
use damson_plan::logical::{JoinKind, Node, Operator, Sample};
use damson_types::{Error, Result, SqlState, Type};
use sqlparser::ast::{self, TableFactor};

use super::expr::typed;
use super::query::Tail;
use super::scope::{Clause, Item, Named, Scope};
use super::table::Reading;
use super::{Binder, Relation, fail, refuse};
use crate::parse::syntax::Name;

/// The clause of the level through which an entry sees those before it.
pub const LATERAL: Clause = Clause::Plain("FROM");

pub struct From {
    pub node: Node,
    pub scope: Scope,
    /// The `Lock` operators that `FOR UPDATE` asks for.
    pub locks: Vec<Operator>,
}

/// What an entry of `FROM` needs to know of the rest.
pub struct Surroundings<'s> {
    /// The entries before it, which `LATERAL` may read.
    pub before: Scope,
    locking: &'s [ast::LockClause],
    pub locks: Vec<Operator>,
    /// How many joins the clause has so far.
    pub joins: usize,
}

impl Surroundings<'_> {
    fn locks_rows_of(&self, name: &str) -> bool {
        self.locking.iter().any(|lock| lock.of.as_ref().is_none_or(|table| Name::from(table).last() == name))
    }
}

impl Binder<'_> {
    pub(super) fn from(
        &mut self,
        entries: &[ast::TableWithJoins],
        locking: &[ast::LockClause],
    ) -> Result<From> {
        let mut around = Surroundings { before: Scope::default(), locking, locks: vec![], joins: 0 };
        let mut node: Option<Node> = None;
        for entry in entries {
            let (next, scope) = self.joined(entry, &mut around)?;
            around.before.extend(scope)?;
            around.joins += 1;
            node = Some(match node {
                Some(left) => left.join(JoinKind::Inner, next, Expr::boolean(true)),
                None => next,
            });
        }
        for ast::LockClause { lock_type: _, of, nonblock } in locking {
            if let Some(option) = nonblock {
                return Err(Error::unsupported(format!("FOR UPDATE {option}")));
            }
            if let Some(name) = of
                .as_ref()
                .map(Name::from)
                .filter(|name| !around.before.items.iter().any(|item| item.name == name.last()))
            {
                return fail(
                    SqlState::UNDEFINED_TABLE,
                    format!("relation \"{name}\" in FOR UPDATE clause not found in FROM clause"),
                );
            }
        }
        Ok(From { node: node.unwrap_or_else(Node::unit), scope: around.before, locks: around.locks })
    }

    pub(super) fn lone_factor(&mut self, factor: &TableFactor) -> Result<(Node, Scope)> {
        self.factor(
            factor,
            &mut Surroundings { before: Scope::default(), locking: &[], locks: vec![], joins: 0 },
        )
    }

    pub(super) fn factor(
        &mut self,
        factor: &TableFactor,
        around: &mut Surroundings,
    ) -> Result<(Node, Scope)> {
        self.check_depth(around.joins)?;
        let (node, item) = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                json_path,
                sample,
                index_directives,
                inheritance,
            } => {
                let lists = with_hints.len() + partitions.len() + index_directives.len();
                refuse(lists > 0 || version.is_some() || json_path.is_some(), "a hint after a table")?;
                let (name, alias) = (Name::from(name), alias.as_ref());
                if args.is_some() || is_keyword_function(factor) {
                    refuse(
                        sample.is_some() || args.as_ref().is_some_and(|args| args.settings.is_some()),
                        "a clause after a function",
                    )?;
                    let args = args.as_ref().map(|args| args.args.as_slice());
                    self.lateral(around, |binder| {
                        binder.function_entry(&name, args, *with_ordinality, alias)
                    })?
                } else {
                    refuse(*with_ordinality, "WITH ORDINALITY after a table")?;
                    refuse_column_types(alias)?;
                    let reading = Reading {
                        alias: alias.map(|alias| alias.name.value.clone()),
                        sample: sample.as_ref().map(|sample| self.sample(sample)).transpose()?,
                        only: matches!(inheritance, Some(ast::TableInheritance::Only { .. })),
                        locked: around.locks_rows_of(alias.map_or(name.last(), |alias| &alias.name.value)),
                        every_copy: false,
                    };
                    let (node, item) = self.named_relation(&name, &reading, &mut around.locks)?;
                    (node, item.aliased(alias)?)
                }
            }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => self
                .lateral(around, |binder| {
                    binder.function_entry(&name.into(), Some(args), *with_ordinality, alias.as_ref())
                })?,
            TableFactor::Derived { lateral, subquery, alias, sample } => {
                refuse(sample.is_some(), "TABLESAMPLE after a subquery")?;
                refuse_column_types(alias.as_ref())?;
                let locked = around.locks_rows_of(alias.as_ref().map_or("", |alias| &alias.name.value));
                let bind = |binder: &mut Self| binder.inner_query(subquery, locked);
                let relation = if *lateral { self.lateral(around, bind)? } else { bind(self)? };
                let (node, item) = self.entry(relation)?;
                (node, item.aliased(alias.as_ref())?)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let (node, scope) = self.nested(|binder| binder.joined(table_with_joins, around))?;
                if alias.is_none() {
                    return Ok((node, scope));
                }
                refuse_column_types(alias.as_ref())?;
                (node, Item::new("", scope.columns).aliased(alias.as_ref())?)
            }
            other => return Err(Error::unsupported(format!("{other} in FROM"))),
        };
        Ok((node, item.into()))
    }

    /// A subquery or a view, to whose tables `FOR UPDATE` extends.
    pub(super) fn inner_query(&mut self, query: &ast::Query, locked: bool) -> Result<Relation> {
        let all = [ast::LockClause { lock_type: ast::LockType::Update, of: None, nonblock: None }];
        let mut tail = Tail::default();
        tail.locking = &all[..usize::from(locked)];
        self.query_within(query, &tail)
    }

    /// A relation as an entry of `FROM` that has no name yet.
    pub(super) fn entry(&mut self, relation: Relation) -> Result<(Node, Item)> {
        let described: Vec<_> =
            relation.columns.iter().map(|column| (column.name.clone(), column.origin)).collect();
        let (node, columns) = self.materialize_fresh(relation)?;
        let named = described.into_iter().zip(columns).map(|((name, origin), column)| {
            Rc::new(Named { name, expr: column.expr(), origin, usage: None })
        });
        Ok((node, Item::new("", named.collect())))
    }

    fn lateral<T>(&mut self, around: &Surroundings, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.in_level(around.before.clone(), LATERAL, work)
    }

    fn sample(&mut self, sample: &ast::TableSampleKind) -> Result<Sample> {
        let (ast::TableSampleKind::AfterTableAlias(sample) | ast::TableSampleKind::BeforeTableAlias(sample)) =
            sample;
        let ast::TableSample {
            modifier: _,
            name: Some(_),
            quantity: Some(quantity),
            seed,
            bucket: None,
            offset: None,
        } = &**sample
        else {
            return fail(SqlState::SYNTAX_ERROR, "TABLESAMPLE takes SYSTEM or BERNOULLI, and a percentage");
        };
        refuse(quantity.unit.is_some(), "a unit in TABLESAMPLE")?;
        self.in_level(Scope::default(), Clause::Bare("TABLESAMPLE"), |binder| {
            let mut number = |syntax: &ast::Expr| typed(binder.expr(syntax)?, &Type::Float8, "TABLESAMPLE");
            let seed = seed.as_ref().map(|seed| number(&ast::Expr::Value(seed.value.clone()))).transpose()?;
            Ok(Sample { percent: number(&quantity.value)?, seed })
        })
    }
}

/// `FROM current_user` and its kin.
fn is_keyword_function(factor: &TableFactor) -> bool {
    let TableFactor::Table { name, .. } = factor else { return false };
    matches!(name.0.as_slice(), [ast::ObjectNamePart::Identifier(word)] if word.quote_style.is_none() && damson_catalog::is_reserved(&word.value))
}

fn refuse_column_types(alias: Option<&ast::TableAlias>) -> Result<()> {
    if alias.is_some_and(|alias| alias.columns.iter().any(|column| column.data_type.is_some())) {
        return fail(
            SqlState::SYNTAX_ERROR,
            "a column definition list is only allowed for functions returning \"record\"",
        );
    }
    Ok(())
}
