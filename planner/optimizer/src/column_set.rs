//! Sets of column ids.

use damson_expr::{Expr, ExprKind};
use damson_types::ids::ColumnId;

#[derive(Clone, Debug, Default)]
pub struct ColumnSet(Vec<u64>);

impl ColumnSet {
    pub fn insert(&mut self, id: ColumnId) {
        let word = id.0 as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (id.0 % 64);
    }

    pub fn contains(&self, id: ColumnId) -> bool {
        self.0.get(id.0 as usize / 64).is_some_and(|word| word >> (id.0 % 64) & 1 == 1)
    }

    pub fn add_all(&mut self, other: &ColumnSet) {
        if other.0.len() > self.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        self.0.iter_mut().zip(&other.0).for_each(|(word, more)| *word |= more);
    }

    pub fn intersects(&self, other: &ColumnSet) -> bool {
        self.0.iter().zip(&other.0).any(|(a, b)| a & b != 0)
    }

    pub fn add_reads(&mut self, expr: &Expr) {
        match expr.kind {
            ExprKind::Column(id) => self.insert(id),
            _ => expr.args.iter().for_each(|arg| self.add_reads(arg)),
        }
    }

    /// Whether the expression reads any of these columns.
    pub fn read_by(&self, expr: &Expr) -> bool {
        match expr.kind {
            ExprKind::Column(id) => self.contains(id),
            _ => expr.args.iter().any(|arg| self.read_by(arg)),
        }
    }

    /// Whether the expression reads no other columns.
    pub fn covers(&self, expr: &Expr) -> bool {
        match expr.kind {
            ExprKind::Column(id) => self.contains(id),
            _ => expr.args.iter().all(|arg| self.covers(arg)),
        }
    }
}

impl FromIterator<ColumnId> for ColumnSet {
    fn from_iter<I: IntoIterator<Item = ColumnId>>(ids: I) -> ColumnSet {
        let mut set = ColumnSet::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}
