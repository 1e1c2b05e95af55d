//! One call's variables, and the SQL that reads and sets them.

use std::rc::Rc;

use damson_catalog::Object;
use damson_expr::{CastKind, Expr, eval, resolve};
use damson_types::ids::Oid;
use damson_types::{Error, ObjectKind, RecordField, Result, SqlState, Type, Value, rows, text};

use super::syntax::{Program, Query, Slot, Sql, Target, TypeName};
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

    /// Slots that the SQL does not read are passed as NULL, so that they cost nothing.
    pub fn prepare(&self, sql: &Sql) -> (Rc<Prepared>, Rc<[Value]>) {
        let mut values = vec![Value::Null; sql.slots.iter().max().map_or(0, |last| last + 1)];
        sql.slots.iter().for_each(|&slot| values[slot] = self.variables[slot].value.clone());
        (self.prepared(sql), values.into())
    }

    /// The statement, for the types that its variables have now.
    pub fn prepared(&self, sql: &Sql) -> Rc<Prepared> {
        let fits = |prepared: &Rc<Prepared>| {
            sql.slots.iter().all(|&slot| prepared.parameter_types()[slot] == self.variables[slot].ty)
        };
        let prepared = sql.prepared.take().filter(fits).unwrap_or_else(|| {
            let mut types = vec![Type::Text; sql.slots.iter().max().map_or(0, |last| last + 1)];
            sql.slots.iter().for_each(|&slot| types[slot] = self.variables[slot].ty.clone());
            let prepared = Prepared::in_function(sql.parsed.clone(), types, sql.variables.clone(), None);
            Rc::new(prepared.with_strict_variables(!self.program.is_sql))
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
        if let Some(typed) = self.evaluate_in_place(sql).await? {
            return Ok(typed);
        }
        let (prepared, parameters) = self.prepare(sql);
        if let Some((value, ty)) = self.session.evaluate_directly(&prepared, &parameters).await? {
            return Ok(Typed { value, ty });
        }
        let mut rows = Box::pin(self.session.start(&prepared, parameters, false)).await?;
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
            (Type::Record(_), Type::Record(fields)) => {
                let mut given = from.into_fields().into_iter();
                let mut convert = |field: &RecordField| {
                    given.next().map_or(Ok(Value::Null), |value| self.convert(value, &field.ty))
                };
                fields.iter().map(&mut convert).collect::<Result<_>>().map(Value::List)
            }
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

    pub fn set(&mut self, slot: Slot, given: Typed) -> Result<()> {
        let (info, declared) = (&self.program.slots[slot], &self.declared[slot]);
        if info.not_null && given.value.is_null() {
            let message =
                format!("null value cannot be assigned to variable \"{}\" declared NOT NULL", info.name);
            return Err(Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, message));
        }
        self.variables[slot] = match (declared, &given.ty) {
            (Type::Unknown, _) => given,
            (declared, Type::Record(_)) if *declared == ANY_RECORD => given,
            _ => Typed { value: self.convert(given, declared)?, ty: declared.clone() },
        };
        Ok(())
    }

    pub async fn assign(&mut self, target: &Target, given: Typed) -> Result<()> {
        let index = match &target.index {
            Some(index) => Some(self.evaluate_as(index, &Type::Int4).await?),
            None if target.field.is_none() => return self.set(target.slot, given),
            None => None,
        };
        let (name, mut ty) = (&self.program.slots[target.slot].name, &self.variables[target.slot].ty);
        // At each level, the place to set and the least length of the list that holds it.
        let mut path = vec![];
        if let Some(field) = &target.field {
            let fields = if let Type::Record(fields) = ty { &fields[..] } else { &[] };
            let missing = || {
                Error::new(SqlState::UNDEFINED_COLUMN, format!("record \"{name}\" has no field \"{field}\""))
            };
            let place = fields.iter().position(|known| known.name == *field).ok_or_else(missing)?;
            path.push((place, fields.len()));
            ty = &fields[place].ty;
        }
        if let Some(index) = index {
            let not_array = || Error::new(SqlState::DATATYPE_MISMATCH, format!("cannot subscript type {ty}"));
            let element = ty.element().ok_or_else(not_array)?;
            let Value::Int(index @ 1..=super::MAX_LIST_VALUES) = index else {
                return Err(Error::new(
                    SqlState::ARRAY_SUBSCRIPT_ERROR,
                    "array subscript in assignment is null or out of range",
                ));
            };
            path.push((index as usize - 1, index as usize));
            ty = element;
        }
        let value = self.convert(given, ty)?;
        let mut part = &mut self.variables[target.slot].value;
        for (place, length) in path {
            let mut list =
                if let Value::List(list) = std::mem::replace(part, Value::Null) { list } else { vec![] };
            list.resize(list.len().max(length), Value::Null);
            *part = Value::List(list);
            let Value::List(list) = part else { unreachable!("it was just made a list") };
            part = &mut list[place];
        }
        *part = value;
        Ok(())
    }

    /// Gives a whole row to one record, or its fields to several targets. A missing row is all NULLs.
    pub async fn assign_row(&mut self, targets: &[Target], row: Option<Vec<Value>>, ty: &Type) -> Result<()> {
        let row = Typed { value: row.map_or(Value::Null, Value::List), ty: ty.clone() };
        if let [Target { slot, field: None, index: None }] = targets
            && matches!(self.declared[*slot], Type::Record(_))
        {
            return self.set(*slot, row);
        }
        let mut fields = row.into_fields().into_iter();
        for target in targets {
            self.assign(target, fields.next().unwrap_or(Typed::null(Type::Text))).await?;
        }
        Ok(())
    }
}
