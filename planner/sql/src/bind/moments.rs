//! Literals in stored text whose value depends on the time zone or the clock, such as `'2020-01-01'` as a
//! `timestamptz`, or `'today'`.
//!
//! As in PostgreSQL, they keep the value that they had when the text was written. So the catalog gets them spelled in
//! full. A literal has no type until the construct around it gives it one: until then it is *open*.

use std::ops::Range;

use damson_expr::{Expr, ExprKind, eval};
use damson_types::{Error, Result, Type, Value, text};
use foldhash::HashMap;

use super::Binder;

/// How many literals were open when a construct began. Those that follow are its own.
#[derive(Clone, Copy)]
pub struct Mark(usize);

impl Binder<'_> {
    pub(super) fn open_literal(&mut self, text: &str, range: Range<usize>) {
        if let Some(recording) = self.frame.recording.as_mut().filter(|_| !range.is_empty()) {
            recording.open.push((text.to_owned(), range));
        }
    }

    pub fn literal_mark(&self) -> Mark {
        Mark(self.frame.recording.as_ref().map_or(0, |recording| recording.open.len()))
    }

    /// Settles the literals since `mark`, to which `typed` have given their types.
    pub fn fix_moments<'e>(
        &mut self,
        mark: Mark,
        typed: impl IntoIterator<Item = &'e mut Expr>,
    ) -> Result<()> {
        let Some(recording) = self.frame.recording.as_mut().filter(|recording| recording.open.len() > mark.0)
        else {
            return Ok(());
        };
        let mut literals: HashMap<String, Uses> = HashMap::default();
        for (text, range) in recording.open.drain(mark.0..) {
            literals.entry(text).or_default().places.push(range);
        }
        let (settings, mut pending) = (self.context.settings, Vec::from_iter(typed));
        let context = settings.context()?;
        while let Some(expr) = pending.pop() {
            if let Some(uses) = cast_literal(expr).and_then(|text| literals.get_mut(text)) {
                let value = eval::constant(expr, settings, &[])?;
                uses.spellings.push(text::format(&value, &expr.ty, &context));
                *expr = Expr::constant(value, expr.ty.clone());
            }
            pending.extend(&mut expr.args);
        }
        for (text, Uses { mut places, spellings }) in literals {
            let Some(spelling) = spellings.iter().find(|spelling| **spelling != text) else { continue };
            places.sort_by_key(|place| place.start);
            places.dedup();
            if spellings.len() < places.len() || spellings.iter().any(|other| other != spelling) {
                let feature = format!("the literal '{text}' with two types in one stored expression");
                return Err(Error::unsupported(feature).hint("Cast each to its type."));
            }
            let quoted = format!("'{}'", spelling.replace('\'', "''"));
            recording
                .respelled
                .extend(places.into_iter().map(|place| (place.start, (place.end, quoted.clone()))));
        }
        Ok(())
    }
}

/// Of the literals that have one text.
#[derive(Default)]
struct Uses {
    places: Vec<Range<usize>>,
    /// The value of each cast of that text.
    spellings: Vec<String>,
}

/// Only the cast of a literal that depends on the session is left for later.
fn cast_literal(expr: &Expr) -> Option<&String> {
    match (&expr.kind, &expr.args[..]) {
        (
            ExprKind::Cast(_),
            [Expr { kind: ExprKind::Constant(Value::Text(text)), ty: Type::Unknown, .. }],
        ) => Some(text),
        _ => None,
    }
}
