//! Functions that return rows, in `FROM` and in select lists.

use damson_expr::resolve::{self, ResolvedTable};
use damson_expr::{CastKind, Expr};
use damson_plan::logical::{Node, Operator, TableCall};
use damson_types::{Error, RecordField, Result, SqlState, Type};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::call::{Callee, Written};
use super::expr::{fields, row};
use super::pending::Producer;
use super::scope::{Clause, Item};
use super::table::Reading;
use super::{Binder, Located, Output, Relation, fail};
use crate::parse::syntax::Name;
use crate::parse::{self, ROWS_FROM};

impl Binder<'_> {
    /// A set-returning function in a select list.
    pub(super) fn defer_set(&mut self, table: ResolvedTable) -> Result<Expr> {
        let clause = self.level().clause;
        if !matches!(clause, Clause::Output | Clause::Rows(_)) {
            return Err(Error::new(
                SqlState::FEATURE_NOT_SUPPORTED,
                format!("set-returning functions are not allowed in {}", clause.name()),
            ));
        }
        let (call, mut columns) = self.table_call(table, &[])?;
        self.level().pending.add(Producer::Set(call));
        if columns.len() == 1 { Ok(columns.remove(0).expr) } else { row(columns) }
    }

    fn table_call(
        &mut self,
        mut table: ResolvedTable,
        defined: &[RecordField],
    ) -> Result<(TableCall, Vec<Output>)> {
        if table.columns.is_empty() {
            if defined.is_empty() {
                return Err(undefined_record());
            }
            table.define_columns(defined.to_vec());
        }
        let ResolvedTable { function, args, columns: fields } = table;
        let columns: Vec<_> = fields.iter().map(|field| self.ids.column(field.ty.clone())).collect();
        let outputs = fields
            .iter()
            .zip(&columns)
            .map(|(field, column)| Output::new(&field.name, column.expr()))
            .collect();
        Ok((TableCall { function, args, columns }, outputs))
    }

    /// A function in `FROM`. With no `args`, it is a keyword such as `current_user`.
    pub(super) fn function_entry(
        &mut self,
        name: &Name,
        args: Option<&[FunctionArg]>,
        ordinality: bool,
        alias: Option<&ast::TableAlias>,
    ) -> Result<(Node, Item)> {
        if let (Some([argument]), "gp_dist_random") = (args, name.last()) {
            let (node, item) = self.every_copy(argument, alias)?;
            return Ok((node, item.aliased(alias)?));
        }
        let defined = alias.iter().flat_map(|alias| &alias.columns).filter_map(|column| {
            Some(
                parse::resolve_type(column.data_type.as_ref()?)
                    .map(|ty| RecordField { name: column.name.value.clone(), ty }),
            )
        });
        let defined: Vec<RecordField> = defined.collect::<Result<_>>()?;
        let bind = |binder: &mut Self| match args {
            Some(args) => binder.function_rows(name, args, &defined, ordinality),
            None => Ok(Relation {
                node: Node::unit(),
                columns: vec![Output::new("", binder.expr(&*parse::expression(name.last())?)?)],
            }),
        };
        let mut relation = self.in_clause(Clause::Plain("functions in FROM"), bind).at(name.position())?;
        let width = relation.columns.len() - usize::from(ordinality);
        if !defined.is_empty() && defined.len() != width {
            return fail(
                SqlState::DATATYPE_MISMATCH,
                "the column definition list does not match what the function returns",
            );
        }
        for (column, field) in relation.columns.iter_mut().zip(&defined) {
            column.expr = resolve::coerce(column.expr.clone(), &field.ty, CastKind::Assignment)?;
        }
        let scalar = width == 1 && defined.is_empty();
        let entry_name = alias.map_or(name.last(), |alias| &alias.name.value);
        for column in relation.columns.iter_mut().filter(|column| column.name.is_empty()) {
            column.name = if width == 1 { entry_name } else { name.last() }.to_owned();
        }
        let (node, item) = self.entry(relation)?;
        Ok((
            node,
            Item { name: name.last().to_owned(), scalar: scalar && !ordinality, ..item }.aliased(alias)?,
        ))
    }

    /// `gp_dist_random('table')`.
    fn every_copy(
        &mut self,
        argument: &FunctionArg,
        alias: Option<&ast::TableAlias>,
    ) -> Result<(Node, Item)> {
        let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::SingleQuotedString(text),
            span,
        }))) = argument
        else {
            return fail(SqlState::INVALID_PARAMETER_VALUE, "gp_dist_random takes a table's name in quotes");
        };
        if self.frame.recording.is_some() {
            return Err(Error::unsupported("gp_dist_random in a view"));
        }
        let name = Name { parts: parse::parse_name(text)?, range: parse::byte_range(*span) };
        let reading = Reading {
            alias: alias.map(|alias| alias.name.value.clone()),
            every_copy: true,
            ..Reading::default()
        };
        self.named_relation(&name, &reading, &mut vec![])
    }

    /// The calls that an entry of `FROM` stands for: one, those of `ROWS FROM`, or an `unnest` for each array.
    fn callees(&mut self, name: &Name, args: &[FunctionArg]) -> Result<Vec<(String, Callee)>> {
        if name.last() == "unnest" && args.len() > 1 && self.may_be_built_in(name) {
            return args.chunks(1).map(|array| Ok(("unnest".into(), self.callee(name, array)?))).collect();
        }
        if name.last() != ROWS_FROM {
            return Ok(vec![(String::new(), self.callee(name, args)?)]);
        }
        let mut callees = vec![];
        for arg in args {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Function(call))) = arg else {
                return fail(SqlState::SYNTAX_ERROR, "ROWS FROM takes function calls");
            };
            let Written { name, args, .. } = Written::of(call)?;
            let inner = self.nested(|binder| binder.callees(&name, args))?;
            callees.extend(inner.into_iter().map(|(_, callee)| (name.last().to_owned(), callee)));
        }
        Ok(callees)
    }

    fn function_rows(
        &mut self,
        name: &Name,
        args: &[FunctionArg],
        defined: &[RecordField],
        numbered: bool,
    ) -> Result<Relation> {
        let callees = self.callees(name, args)?;
        let (alone, mut calls, mut columns) = (callees.len() == 1, vec![], vec![]);
        for (label, mut callee) in callees {
            if let Callee::Routine(invocation) = &mut callee
                && invocation.returns == Type::Record(vec![])
            {
                invocation.returns = Type::Record(defined.to_vec());
            }
            let (table, lone_name) = match callee {
                Callee::Table(table) => (table, label),
                Callee::Routine(mut invocation) if invocation.function().returns_set => {
                    if let Some(relation) =
                        if alone && !numbered { self.inline_rows(&mut invocation)? } else { None }
                    {
                        return Ok(relation);
                    }
                    (invocation.unnested()?, invocation.column_name().unwrap_or(label))
                }
                Callee::Routine(invocation) if alone => {
                    let name = invocation.column_name();
                    let value = self.scalar_routine(invocation)?;
                    return self.one_row(Output::new(name.unwrap_or_default(), value), numbered);
                }
                Callee::Scalar(value) if alone => return self.one_row(Output::new(label, value), numbered),
                _ => return Err(Error::unsupported("a function that returns no set in ROWS FROM")),
            };
            let (call, mut outputs) = self.table_call(table, defined)?;
            if let [only] = outputs.as_mut_slice() {
                only.name = if only.name.is_empty() { lone_name } else { std::mem::take(&mut only.name) };
                outputs = spread(outputs.remove(0))?;
            }
            calls.push(call);
            columns.extend(outputs);
        }
        let node = self.provide(Node::unit(), calls.iter().flat_map(|call| &call.args))?;
        let ordinality = numbered.then(|| self.ids.column(Type::Int8));
        columns.extend(ordinality.iter().map(|column| Output::new("ordinality", column.expr())));
        Ok(Relation {
            node: node.then(Operator::Expand { calls, ordinality: ordinality.map(|column| column.id) }),
            columns,
        })
    }

    fn one_row(&mut self, mut output: Output, numbered: bool) -> Result<Relation> {
        output.expr = self.share(output.expr)?;
        let node = self.provide(Node::unit(), [&output.expr])?;
        let mut columns = spread(output)?;
        columns.extend(numbered.then(|| Output::new("ordinality", Expr::bigint(1))));
        Ok(Relation { node, columns })
    }
}

fn undefined_record() -> Error {
    Error::new(
        SqlState::SYNTAX_ERROR,
        "a column definition list is required for functions returning \"record\"",
    )
}

/// In `FROM`, a record becomes its fields.
fn spread(output: Output) -> Result<Vec<Output>> {
    match &output.expr.ty {
        Type::Record(known) if known.is_empty() => Err(undefined_record()),
        Type::Record(_) => fields(output.expr),
        _ => Ok(vec![output]),
    }
}
