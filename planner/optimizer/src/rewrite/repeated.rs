//! Finds aggregates that a statement computes twice, as when it reads a view twice, and shares them.

use damson_plan::logical::ColumnIds;

use crate::tree::{Forest, Node, Operator, Shared, deep};

pub fn share_repeated(forest: &mut Forest) {
    let mut sizes: Vec<usize> = vec![];
    forest.subplans().for_each(|plan| sizes.extend(plan.root.walk().filter_map(size_if_aggregate)));
    let may_repeat = |node: &Node| {
        size_if_aggregate(node).is_some_and(|size| sizes.iter().filter(|other| **other == size).count() > 1)
    };
    let mut forms: Vec<Node> = vec![];
    forest
        .subplans()
        .for_each(|plan| forms.extend(plan.root.walk().filter(|node| may_repeat(node)).filter_map(form)));
    let repeats = |form: &Node| forms.iter().filter(|other| *other == form).count() > 1;
    if !forms.iter().any(repeats) {
        return;
    }
    let repeated = |node: &Node| may_repeat(node).then(|| form(node)).flatten().filter(repeats);
    let mut sharer =
        Sharer { ids: std::mem::take(&mut forest.ids), first: forest.shared.len(), shared: vec![] };
    forest.subplans().for_each(|plan| sharer.visit(&mut plan.root, &repeated));
    forest.shared.extend(sharer.shared.into_iter().map(|(_, shared)| shared));
    forest.ids = sharer.ids;
}

fn size_if_aggregate(node: &Node) -> Option<usize> {
    matches!(node.operator, Operator::Aggregate(_)).then(|| node.walk().count())
}

/// The node without what does not matter: its ids, and the aliases of its tables.
fn form(node: &Node) -> Option<Node> {
    let mut form =
        (node.is_repeatable() && node.is_closed()).then(|| node.renumbered(&mut ColumnIds::default()).0)?;
    form.rewrite(&mut |node| {
        if let Operator::Scan(scan) = &mut node.operator {
            scan.alias = None;
        }
    });
    Some(form)
}

struct Sharer {
    ids: ColumnIds,
    first: usize,
    /// Each with its form.
    shared: Vec<(Node, Shared)>,
}

impl Sharer {
    fn visit(&mut self, node: &mut Node, repeated: &dyn Fn(&Node) -> Option<Node>) {
        let Some(form) = repeated(node) else {
            return deep(|| node.inputs.iter_mut().for_each(|input| self.visit(input, repeated)));
        };
        match self.shared.iter().position(|(other, _)| *other == form) {
            Some(place) => node.read_instead(self.first + place, &self.shared[place].1.plan.output),
            None => self.shared.push((form, node.share(self.first + self.shared.len(), &mut self.ids))),
        }
    }
}
