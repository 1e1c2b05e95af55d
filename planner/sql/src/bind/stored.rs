//! Text that the catalog keeps: records what its names mean when it is written, and binds it again later.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use damson_catalog::{Column, ColumnDefault, Object, Reference, Referent, SearchPath, Sql};
use damson_expr::{Expr, ExprKind};
use damson_types::ids::Oid;
use damson_types::{ObjectKind, Result, Type, Value};
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Span;

use super::scope::{Clause, Item, Named, Scope};
use super::{Binder, Frame, Origin, assign};
use crate::parse::syntax::Name;
use crate::parse::{self, MAX_NAME_BYTES};

/// A literal that names a relation is given that type by the call or cast just around it, so few are kept.
const KEPT_LITERALS: usize = 16;

#[derive(Default)]
pub struct Recording {
    references: Vec<Reference>,
    /// For each of `references` that is a relation, its place in `Binder::uses`.
    usages: Vec<(usize, usize)>,
    /// Whether the text is an expression on one table's columns.
    own_columns: bool,
    /// The string literals that have no type yet.
    pub(super) open: Vec<(String, Range<usize>)>,
    /// By where it starts, the end of a literal and what the catalog gets in its place.
    pub(super) respelled: BTreeMap<usize, (usize, String)>,
}

pub fn regclass(oid: Oid) -> Expr {
    Expr::constant(Value::Int(oid.0.into()), Type::Reg(ObjectKind::Class))
}

impl Binder<'_> {
    /// Runs `work`, which binds this range of the statement, and gives that text as the catalog keeps it.
    pub fn record<T>(
        &mut self,
        range: &Range<usize>,
        own_columns: bool,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Sql)> {
        self.frame.recording = Some(Recording { own_columns, ..Recording::default() });
        let result = work(self);
        let Recording { mut references, usages, respelled, .. } =
            self.frame.recording.take().expect("recordings do not nest");
        for (place, usage) in usages {
            if let Referent::Relation { used, .. } = &mut references[place].referent {
                used.extend(self.uses[usage].needs.iter().filter_map(|(attribute, _)| *attribute));
                used.sort_unstable();
                used.dedup();
            }
        }
        references.sort_by_key(|reference| reference.start);
        references.dedup();
        let (result, mut text, mut copied) = (result?, String::new(), range.start);
        let mut unmoved = references.iter_mut().peekable();
        for (start, (end, spelling)) in respelled.into_iter().chain([(range.end, (range.end, String::new()))])
        {
            while let Some(reference) = unmoved.next_if(|reference| reference.start < start) {
                let moved = |place: usize| text.len() + place - copied;
                (reference.start, reference.end) = (moved(reference.start), moved(reference.end));
            }
            text.extend([&self.source[copied..start], &spelling]);
            copied = end;
        }
        Ok((result, Sql { references, ..Sql::plain(text) }))
    }

    fn add_reference(&mut self, range: Range<usize>, referent: Referent) {
        if let Some(recording) = &mut self.frame.recording {
            recording.references.push(Reference { start: range.start, end: range.end, referent });
        }
    }

    pub(super) fn record_relation(&mut self, name: &Name, object: &Object, usage: usize, aliased: bool) {
        let Some(recording) = &mut self.frame.recording else { return };
        recording.usages.push((recording.references.len(), usage));
        let columns = object.columns().iter().map(|column| (column.id, column.name.clone())).collect();
        let known_as = (!aliased).then(|| name.last().to_owned());
        self.add_reference(
            name.range.clone(),
            Referent::Relation { oid: object.oid, name: known_as, columns, used: vec![] },
        );
    }

    pub(super) fn record_function(&mut self, name: &Name, object: &Object) {
        if !object.is_system() {
            self.add_reference(name.range.clone(), Referent::Function(object.oid));
        }
    }

    pub(super) fn record_column(&mut self, parts: &[Ident], column: &Named) {
        if let Some((_, attribute)) = column.origin
            && self.frame.recording.as_ref().is_some_and(|recording| recording.own_columns)
        {
            self.add_reference(Name::of(parts.iter()).range, Referent::Column(attribute));
        }
    }

    pub(super) fn note_literal(&mut self, text: &str, span: Span) {
        self.open_literal(text, parse::byte_range(span));
        let literals = &mut self.frame.literals;
        if text.len() <= 6 * MAX_NAME_BYTES
            && text.starts_with(|first: char| !first.is_ascii_digit() && first != '-')
        {
            literals.drain(..literals.len().saturating_sub(KEPT_LITERALS));
            literals.push((text.to_owned(), span));
        }
    }

    /// Looks up now, as PostgreSQL does, the literals in `expr` and its arguments that have become `regclass`.
    pub(super) fn settle_relations(&mut self, expr: &mut Expr) -> Result<()> {
        expr.args.iter_mut().try_for_each(|arg| self.settle_relation(arg))?;
        self.settle_relation(expr)
    }

    fn settle_relation(&mut self, expr: &mut Expr) -> Result<()> {
        if let ExprKind::SessionCall(function) = &expr.kind
            && function.name == "regclassin"
            && let Some(Value::Text(text)) = expr.args[0].as_constant()
            && let Some(place) = self.frame.literals.iter().rposition(|(literal, _)| literal == text)
        {
            let range = parse::byte_range(self.frame.literals.remove(place).1);
            let object = self.relation(&Name { parts: parse::parse_name(text)?, range: range.clone() })?;
            self.add_reference(range, Referent::Regclass(object.oid));
            *expr = regclass(object.oid);
        }
        Ok(())
    }

    /// In stored text, a name without a schema is in `pg_catalog`.
    pub(super) fn stored_path(&self) -> SearchPath {
        SearchPath { temporary: self.frame.path.temporary, ..SearchPath::system(self.frame.path.database) }
    }

    /// Binds a stored expression on a row that has these `values` for its table's `columns`.
    pub fn stored_expression(&mut self, sql: &Sql, columns: &[Column], values: &[Expr]) -> Result<Expr> {
        let path = self.stored_path();
        let syntax = parse::expression(&sql.render(&self.catalog, &path, columns))?;
        let visible =
            columns.iter().zip(values).map(|(column, value)| Named::new(&column.name, value.clone()));
        let scope = Scope::from(Item::new("", visible.collect()));
        let frame = Frame::new(Cow::Owned(path), self.frame.role, Origin::Stored(vec![]));
        self.in_frame(frame, |binder| {
            binder.in_level(scope, Clause::Bare("a stored expression"), |binder| binder.expr(&syntax))
        })
    }

    /// What a column gets when a statement gives it nothing. A generated column is computed later, from the row.
    pub fn default_value(&mut self, column: &Column) -> Result<Expr> {
        let value = match &column.default {
            Some(ColumnDefault::Expression { sql, .. }) => self.stored_expression(sql, &[], &[])?,
            Some(ColumnDefault::Identity { sequence, .. }) => {
                // Unlike `nextval`, this takes no privilege on the sequence.
                let function = damson_expr::SessionFunction {
                    name: "nextval_identity".into(),
                    oid: None,
                    volatility: damson_expr::Volatility::Volatile,
                };
                Expr::new(ExprKind::SessionCall(function), vec![regclass(*sequence)], Type::Int8)
            }
            Some(ColumnDefault::Generated { .. }) | None => return Ok(Expr::null(column.ty.clone())),
        };
        assign(value, &column.ty, &column.name)
    }

    /// The scope in which an expression on a table's columns is written.
    pub fn own_scope(&mut self, object: &Object) -> Scope {
        let columns: Vec<_> =
            object.columns().iter().map(|column| self.ids.column(column.ty.clone())).collect();
        super::table::item(object, &columns).into()
    }
}
