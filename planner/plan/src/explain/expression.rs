//! Expressions as text. A computed column is shown by its definition.

use std::cell::Cell;
use std::collections::HashMap;

use damson_expr::aggregate::AggregateCall;
use damson_expr::{Arithmetic, Comparison, Expr, ExprKind, SortKey};
use damson_types::ids::ColumnId;
use damson_types::{Type, Value, text};

use super::ColumnNames;
use crate::sliced::{JoinKind, Operator, Plan};
use crate::window::WindowFunction;

/// A column is shown through at most this many definitions in all.
const MAX_DEFINITIONS: usize = 16;

enum Definition<'a> {
    Expr(&'a Expr),
    Column(ColumnId),
    Aggregate(&'a AggregateCall),
    Name(String),
}

pub struct Names<'a> {
    stored: &'a ColumnNames,
    computed: HashMap<ColumnId, Definition<'a>>,
    /// How many definitions the column being shown has used. 0 between columns.
    used: Cell<usize>,
}

impl<'a> Names<'a> {
    pub fn new(plan: &'a Plan, stored: &'a ColumnNames) -> Names<'a> {
        let mut computed = HashMap::new();
        let mut define = |id: ColumnId, definition: Definition<'a>| {
            let same = match definition {
                Definition::Expr(expr) => expr.as_column(),
                Definition::Column(other) => Some(other),
                _ => None,
            };
            if same != Some(id) {
                computed.insert(id, definition);
            }
        };
        for node in plan.slices.iter().flat_map(|slice| slice.root.walk()) {
            match &node.operator {
                Operator::Project(columns) => {
                    columns.iter().for_each(|(id, expr)| define(*id, Definition::Expr(expr)))
                }
                Operator::Aggregate(aggregate) => {
                    aggregate.keys.iter().for_each(|(id, key)| define(*id, Definition::Expr(key)));
                    aggregate.calls.iter().for_each(|(id, call)| define(*id, Definition::Aggregate(call)));
                }
                Operator::Window(window) => window.calls.iter().for_each(|(id, call)| match &call.function {
                    WindowFunction::Aggregate(call) => define(*id, Definition::Aggregate(call)),
                    function => {
                        define(*id, Definition::Name(format!("{}()", snake_case(&format!("{function:?}")))))
                    }
                }),
                Operator::Repeat { ids, variants } => {
                    for (place, id) in ids.iter().enumerate() {
                        let mut computed = variants
                            .iter()
                            .map(|variant| &variant[place])
                            .filter(|value| value.as_constant().is_none());
                        let varying = computed.next().filter(|first| computed.all(|other| other == *first));
                        define(*id, varying.map_or(Definition::Name("variant".into()), Definition::Expr));
                    }
                }
                Operator::Expand { calls, .. } => calls.iter().for_each(|call| {
                    call.columns
                        .iter()
                        .for_each(|column| define(column.id, Definition::Name(call.function.name().into())))
                }),
                Operator::Join(join) => {
                    if let JoinKind::Mark { mark, .. } | JoinKind::MarkIn { mark } = join.kind {
                        define(mark, Definition::Name("mark".into()));
                    }
                }
                Operator::Append => {
                    let first = node.inputs.iter().take(1).flat_map(|input| &input.columns);
                    node.columns
                        .iter()
                        .zip(first)
                        .for_each(|(column, source)| define(column.id, Definition::Column(source.id)));
                }
                Operator::ReadSpool { slice, positions } => {
                    let kept = &plan.slices[usize::from(slice.0)].root.columns;
                    node.columns.iter().zip(positions).for_each(|(column, place)| {
                        define(column.id, Definition::Column(kept[*place as usize].id))
                    });
                }
                Operator::Number(id) => define(*id, Definition::Name("number".into())),
                Operator::Values(_) | Operator::WorkTable { .. } | Operator::Recursive { .. } => {
                    let columns = node.columns.iter().zip(1..);
                    columns.for_each(|(column, place)| {
                        define(column.id, Definition::Name(format!("column{place}")))
                    });
                }
                _ => {}
            }
        }
        Names { stored, computed, used: Cell::new(0) }
    }

    pub fn column(&self, id: ColumnId) -> String {
        let used = self.used.replace(self.used.get() + 1);
        let name = match (self.stored.get(&id), self.computed.get(&id)) {
            (Some(name), _) | (_, Some(Definition::Name(name))) => name.clone(),
            (_, Some(Definition::Expr(expr))) if used < MAX_DEFINITIONS => self.expr(expr),
            (_, Some(Definition::Column(source))) if used < MAX_DEFINITIONS => self.column(*source),
            (_, Some(Definition::Aggregate(call))) if used < MAX_DEFINITIONS => {
                let args = if call.args.is_empty() { "*".into() } else { self.exprs(&call.args) };
                format!("{}({}{args})", call.name(), if call.distinct { "DISTINCT " } else { "" })
            }
            _ => "?column?".into(),
        };
        if used == 0 {
            self.used.set(0);
        }
        name
    }

    pub fn list(&self, items: impl Iterator<Item = String>) -> String {
        items.collect::<Vec<_>>().join(", ")
    }

    pub fn exprs<'e>(&self, exprs: impl IntoIterator<Item = &'e Expr>) -> String {
        self.list(exprs.into_iter().map(|expr| self.expr(expr)))
    }

    pub fn conjunction(&self, terms: impl Iterator<Item = String>) -> String {
        let terms: Vec<String> = terms.collect();
        if terms.len() > 1 { format!("({})", terms.join(" AND ")) } else { terms.concat() }
    }

    pub fn order(&self, keys: &[SortKey]) -> String {
        self.list(keys.iter().map(|key| {
            let direction = match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            self.expr(&key.expr) + direction
        }))
    }

    pub fn expr(&self, expr: &Expr) -> String {
        let args: Vec<String> = expr.args.iter().map(|arg| self.expr(arg)).collect();
        let infix = |operator: &str| format!("({})", args.join(&format!(" {operator} ")));
        let call = |name: &str| format!("{name}({})", args.join(", "));
        match &expr.kind {
            ExprKind::Column(id) => self.column(*id),
            ExprKind::Constant(value) => constant(value, &expr.ty),
            ExprKind::Parameter(number) => format!("${}", number + 1),
            ExprKind::And => infix("AND"),
            ExprKind::Or => infix("OR"),
            ExprKind::Not => format!("(NOT {})", args[0]),
            ExprKind::IsNull => format!("({} IS NULL)", args[0]),
            ExprKind::Compare(comparison) => infix(match comparison {
                Comparison::Equal => "=",
                Comparison::NotEqual => "<>",
                Comparison::Less => "<",
                Comparison::LessOrEqual => "<=",
                Comparison::Greater => ">",
                Comparison::GreaterOrEqual => ">=",
                Comparison::Same => "IS NOT DISTINCT FROM",
            }),
            ExprKind::InList => format!("({} IN ({}))", args[0], args[1..].join(", ")),
            ExprKind::Like { ignore_case } => infix(if *ignore_case { "~~*" } else { "~~" }),
            ExprKind::Arithmetic(operation) => infix(match operation {
                Arithmetic::Add => "+",
                Arithmetic::Subtract => "-",
                Arithmetic::Multiply => "*",
                Arithmetic::Divide => "/",
                Arithmetic::Remainder => "%",
            }),
            ExprKind::Case => {
                let arms = args.chunks(2).map(|arm| match arm {
                    [when, then] => format!("WHEN {when} THEN {then} "),
                    _ => format!("ELSE {} ", arm[0]),
                });
                format!("CASE {}END", arms.collect::<String>())
            }
            ExprKind::Coalesce => call("COALESCE"),
            ExprKind::Cast(_) => format!("({})::{}", args[0], expr.ty),
            ExprKind::Call(function)
                if args.len() == 2 && !function.name().starts_with(char::is_alphabetic) =>
            {
                infix(function.name())
            }
            ExprKind::Call(function) => call(function.name()),
            ExprKind::SessionCall(function) => call(&function.name),
            ExprKind::Raise(_) => call("raise"),
        }
    }
}

fn constant(value: &Value, ty: &Type) -> String {
    let written = || text::format(value, ty, &text::Context::default());
    match (value, ty) {
        (Value::Null, _) => "NULL".into(),
        (Value::Bool(value), _) => value.to_string(),
        (_, Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric(_)) => written(),
        (Value::Text(_), _) => text::quote_literal(&written()),
        _ => format!("{}::{ty}", text::quote_literal(&written())),
    }
}

fn snake_case(name: &str) -> String {
    let words = name
        .chars()
        .flat_map(|letter| [letter.is_uppercase().then_some('_'), Some(letter.to_ascii_lowercase())]);
    words.flatten().skip(1).collect()
}
