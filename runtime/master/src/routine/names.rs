//! The variables that are in sight at a point of a function's body. A later one hides an earlier.

use std::collections::HashMap;

use super::syntax::Slot;

#[derive(Default)]
pub struct Names {
    /// In the order of their declarations.
    declared: Vec<String>,
    meanings: HashMap<String, Vec<Meaning>>,
}

pub struct Meaning {
    /// The function's name or the block's label, which may qualify it.
    pub block: Option<String>,
    pub slot: Slot,
}

impl Names {
    pub fn add(&mut self, name: &str, block: Option<&str>, slot: Slot) {
        self.declared.push(name.into());
        self.meanings.entry(name.into()).or_default().push(Meaning { block: block.map(String::from), slot });
    }

    pub fn meanings(&self, name: &str) -> &[Meaning] {
        self.meanings.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self) -> usize {
        self.declared.len()
    }

    /// Keeps the first `count`.
    pub fn truncate(&mut self, count: usize) {
        for name in self.declared.drain(count..) {
            self.meanings.get_mut(&name).and_then(Vec::pop);
        }
    }
}
