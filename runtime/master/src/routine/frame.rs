//! One call's variables, and the SQL that reads them.

use std::rc::Rc;

use damson_catalog::Object;
use damson_expr::{CastKind, Expr, eval, resolve};
use damson_types::ids::Oid;
use damson_types::text::number::integer_range;
use damson_types::{Error, ObjectKind, RecordField, Result, SqlState, Type, Value, rows, text};

use super::syntax::{Program, Query, Slot, Sql, TypeName};
use crate::query::Rows;
use crate::session::{Prepared, Session};
use crate::system;

/// The declared type of a `record` variable, which takes the fields of whatever it is given.
pub const ANY_RECORD: Type = Type::Record(vec![]);

#[derive(Clone)]
pub struct Typed {
    pub value: Value,
    pub ty: Type,
}

pub struct Frame<'a> {
    pub session: &'a Rc<Session>,
    pub object: &'a Object,
    pub program: &'a Program,
    pub variables: Vec<Typed>,
    /// `Type::Unknown` takes a value of any type as it is.
    pub declared: Vec<Type>,
    /// Of the value, or of each of a set's.
    pub result_type: &'a Type,
    pub results: Vec<Value>,
    pub result_bytes: usize,
    pub row_count: u64,
    /// The errors whose handlers are running.
    pub caught: Vec<Error>,
}

impl Typed {
    pub fn null(ty: Type) -> Typed {
        Typed { value: Value::Null, ty }
    }

    pub fn text(text: &str) -> Typed {
        Typed { value: Value::Text(text.into()), ty: Type::Text }
    }

    /// The fields of a record, or else the value itself.
    pub fn into_fields(self) -> Vec<Typed> {
        match (self.value, self.ty) {
            (Value::List(values), Type::Record(fields)) => {
                values.into_iter().zip(fields).map(|(value, field)| Typed { value, ty: field.ty }).collect()
            }
            (Value::Null, Type::Record(_)) => vec![],
            (value, ty) => vec![Typed { value, ty }],
        }
    }
}

pub fn row_type(rows: &Rows) -> Type {
    let columns = rows.columns.iter().flat_map(|columns| columns.iter());
    Type::Record(
        columns.map(|column| RecordField { name: column.name.clone(), ty: column.ty.clone() }).collect(),
    )
}

impl Frame<'_> {
    pub fn declare(&mut self, slot: Slot, ty: Type) {
        (self.variables[slot], self.declared[slot]) = (Typed::null(ty.clone()), ty);
    }

    pub fn resolve(&self, name: &TypeName) -> Result<Type> {
        let (table, column) = match name {
            TypeName::Known(ty) => return Ok(ty.clone()),
            TypeName::OfVariable(slot) => return Ok(self.declared[*slot].clone()),
            TypeName::ArrayOf(element) => return self.resolve(element).map(Type::array_of),
            TypeName::OfTable { table, column } => (table, column),
        };
        let catalog = self.session.catalog()?;
        let missing =
            || Error::new(SqlState::UNDEFINED_OBJECT, format!("type or relation \"{table}\" does not exist"));
        let Ok(Value::Int(oid)) = system::find_object(self.session, ObjectKind::Class, table) else {
            return Err(missing());
        };
        let mut columns = catalog.get(Oid(oid as u32)).ok_or_else(missing)?.columns().iter();
        match column {
            None => Ok(Type::Record(
                columns
                    .map(|column| RecordField { name: column.name.clone(), ty: column.ty.clone() })
                    .collect(),
            )),
            Some(name) => {
                columns.find(|column| column.name == *name).map(|column| column.ty.clone()).ok_or_else(|| {
                    Error::new(
                        SqlState::UNDEFINED_COLUMN,
                        format!("column \"{name}\" of relation \"{table}\" does not exist"),
                    )
                })
            }
        }
    }

    pub fn prepare(&self, sql: &Sql) -> (Rc<Prepared>, Rc<[Value]>) {
        (self.prepared(sql), self.parameters(sql).map(|variable| variable.value.clone()).collect())
    }

    pub fn parameters(&self, sql: &Sql) -> impl Iterator<Item = &Typed> {
        sql.slots.iter().map(|&slot| &self.variables[slot])
    }

    /// The statement, for the types that its variables have now.
    pub fn prepared(&self, sql: &Sql) -> Rc<Prepared> {
        let types = || self.parameters(sql).map(|variable| &variable.ty);
        let fits = |prepared: &Rc<Prepared>| prepared.parameter_types().iter().eq(types());
        let prepared = sql.prepared.take().filter(fits).unwrap_or_else(|| {
            let prepared = Prepared::in_function(
                sql.parsed.clone(),
                types().cloned().collect(),
                sql.variables.clone(),
                None,
            );
            Rc::new(prepared.with_name_conflict(self.program.name_conflict))
        });
        sql.prepared.replace(Some(prepared.clone()));
        prepared
    }

    pub async fn start(&self, sql: &Sql) -> Result<Rows> {
        let (prepared, parameters) = self.prepare(sql);
        Box::pin(self.session.start(&prepared, parameters, false)).await
    }

    /// If a dynamic query has several statements, this runs all but the last.
    pub async fn prepare_query(&self, query: &Query) -> Result<(Rc<Prepared>, Rc<[Value]>)> {
        let (text, arguments) = match query {
            Query::Static(sql) => return Ok(self.prepare(sql)),
            Query::Dynamic { text, arguments } => (text, arguments),
        };
        let Value::Text(text) = self.evaluate_as(text, &Type::Text).await? else {
            return Err(Error::new(
                SqlState::NULL_VALUE_NOT_ALLOWED,
                "query string argument of EXECUTE is null",
            ));
        };
        let (mut types, mut values) = (vec![], vec![]);
        for argument in arguments {
            let Typed { value, ty } = self.evaluate(argument).await?;
            types.push(ty);
            values.push(value);
        }
        let (values, mut statements) = (Rc::<[Value]>::from(values), crate::session::parse(&text).await?);
        let last = statements.pop();
        for statement in statements {
            let prepared = Rc::new(Prepared::new(statement, types.clone()));
            Box::pin(self.session.start(&prepared, values.clone(), false)).await?.finish().await?;
        }
        Ok((Rc::new(last.map_or_else(Prepared::default, |last| Prepared::new(last, types))), values))
    }

    pub async fn start_query(&self, query: &Query) -> Result<Rows> {
        let (prepared, parameters) = self.prepare_query(query).await?;
        Box::pin(self.session.start(&prepared, parameters, false)).await
    }

    pub async fn evaluate(&self, sql: &Sql) -> Result<Typed> {
        match self.session.plain_expression(&self.prepared(sql)).await? {
            Some(expr) => Ok(Typed { value: self.value_of(&expr, sql)?, ty: expr.ty.clone() }),
            None => Box::pin(self.evaluate_by_plan(sql)).await,
        }
    }

    /// Of an expression over the parameters of `sql`.
    pub fn value_of(&self, expr: &Expr, sql: &Sql) -> Result<Value> {
        let parameter = |number: u32| Some(self.variables[sql.slots[number as usize]].value.clone());
        if let Some(value) = eval::simple(expr, &parameter) {
            return Ok(value);
        }
        let mut expr = expr.clone();
        self.fill_in(&mut expr, sql);
        eval::constant(&expr, &self.session.statement_settings(), &[])
    }

    async fn evaluate_by_plan(&self, sql: &Sql) -> Result<Typed> {
        let mut rows = self.start(sql).await?;
        let [ty] = <[Type; 1]>::try_from(rows.types()).map_err(|types| {
            Error::new(SqlState::SYNTAX_ERROR, format!("query returned {} columns", types.len()))
        })?;
        let value = rows.next_row().await?.map_or(Value::Null, |mut row| row.remove(0));
        match rows.next(1).await? {
            Some(_) => Err(Error::new(SqlState::CARDINALITY_VIOLATION, "query returned more than one row")),
            None => Ok(Typed { value, ty }),
        }
    }

    pub async fn evaluate_as(&self, sql: &Sql, ty: &Type) -> Result<Value> {
        self.convert(self.evaluate(sql).await?, ty)
    }

    pub async fn holds(&self, condition: &Sql) -> Result<bool> {
        Ok(self.evaluate_as(condition, &Type::Bool).await? == Value::Bool(true))
    }

    /// By an assignment cast if there is one, or else through text, as PL/pgSQL does.
    pub fn convert(&self, from: Typed, to: &Type) -> Result<Value> {
        match (&from.ty, to) {
            _ if from.value.is_null() || from.ty == *to => Ok(from.value),
            (source, _)
                if source.is_integer()
                    && to.is_integer()
                    && matches!(from.value, Value::Int(integer) if integer_range(to).contains(&integer)) =>
            {
                Ok(from.value)
            }
            (Type::Record(_), Type::Record(fields)) => {
                let mut given = from.into_fields().into_iter();
                let mut convert = |field: &RecordField| {
                    given.next().map_or(Ok(Value::Null), |value| self.convert(value, &field.ty))
                };
                fields.iter().map(&mut convert).collect::<Result<_>>().map(Value::List)
            }
            (Type::Int2Vector | Type::OidVector, Type::Array(_)) => Err(text::compound::other_lower_bound()),
            (source, Type::Reg(kind)) if source.is_string() => {
                system::find_object(self.session, *kind, &self.format(&from)?)
            }
            (source, _)
                if !(matches!(source, Type::Reg(_)) && to.is_string())
                    && resolve::can_cast(source, to, CastKind::Assignment) =>
            {
                let cast = resolve::coerce(Expr::constant(from.value, from.ty), to, CastKind::Assignment)?;
                eval::constant(&cast, &self.session.statement_settings(), &[])
            }
            _ => text::parse(&self.format(&from)?, to, &self.session.text_context()),
        }
    }

    pub fn format(&self, Typed { value, ty }: &Typed) -> Result<String> {
        let context = self.session.text_context();
        if !matches!(ty, Type::Reg(_)) {
            return Ok(text::format(value, ty, &context));
        }
        let (names, ty) =
            system::name_objects(self.session, &rows::column(ty, std::slice::from_ref(value)), ty)?;
        Ok(text::format(&rows::get(&names, &ty, 0), &ty, &context))
    }
}
