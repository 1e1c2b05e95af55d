//! Sets variables, and their fields and elements.

use damson_expr::assign::{at_least, element, null_subscript};
use damson_types::{Error, Result, SqlState, Type, Value};

use super::frame::{ANY_RECORD, Frame, Typed};
use super::syntax::{Selector, Slot, Sql, Target};

/// A `Selector`, evaluated.
enum Step {
    Field { place: usize, count: usize },
    Element { subscripts: Vec<i64>, ty: Type },
}

impl Frame<'_> {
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
        if target.path.is_empty() {
            self.set(target.slot, given)
        } else {
            Box::pin(self.assign_part(target, given)).await
        }
    }

    async fn assign_part(&mut self, target: &Target, given: Typed) -> Result<()> {
        let (mut ty, mut steps) = (&self.variables[target.slot].ty, vec![]);
        for selector in &target.path {
            match (selector, ty) {
                (Selector::Field(name), _) => {
                    let fields = if let Type::Record(fields) = ty { &fields[..] } else { &[] };
                    let Some(place) = fields.iter().position(|field| field.name == *name) else {
                        let message = format!(
                            "record \"{}\" has no field \"{name}\"",
                            self.program.slots[target.slot].name
                        );
                        return Err(Error::new(SqlState::UNDEFINED_COLUMN, message));
                    };
                    steps.push(Step::Field { place, count: fields.len() });
                    ty = &fields[place].ty;
                }
                (Selector::Subscripts(subscripts), Type::Array(element)) => {
                    ty = element;
                    steps.push(Step::Element {
                        subscripts: self.subscripts(subscripts).await?,
                        ty: ty.clone(),
                    });
                }
                (_, Type::Jsonb | Type::Int2Vector | Type::OidVector) => {
                    return Err(Error::unsupported(format_args!(
                        "assigning to a part of a value of type {ty}"
                    )));
                }
                _ => {
                    return Err(Error::new(
                        SqlState::DATATYPE_MISMATCH,
                        format!("cannot subscript type {ty}"),
                    ));
                }
            }
        }
        let value = self.convert(given, ty)?;
        let part = steps.iter().try_fold(&mut self.variables[target.slot].value, |whole, step| match step {
            Step::Field { place, count } => Ok(&mut at_least(whole, *count)[*place]),
            Step::Element { subscripts, ty } => element(whole, subscripts, ty),
        });
        part.map(|part| *part = value)
    }

    async fn subscripts(&self, written: &[Sql]) -> Result<Vec<i64>> {
        let mut subscripts = vec![];
        for subscript in written {
            let Value::Int(subscript) = self.evaluate_as(subscript, &Type::Int4).await? else {
                return Err(null_subscript());
            };
            subscripts.push(subscript);
        }
        Ok(subscripts)
    }

    /// Gives a whole row to one record, or its fields to several targets. A missing row is all NULLs.
    pub async fn assign_row(&mut self, targets: &[Target], row: Option<Vec<Value>>, ty: &Type) -> Result<()> {
        let row = Typed { value: row.map_or(Value::Null, Value::List), ty: ty.clone() };
        if let [Target { slot, path }] = targets
            && path.is_empty()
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
