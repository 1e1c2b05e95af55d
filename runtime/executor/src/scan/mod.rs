//! Reads a table. Tests run a row group at a time on encoded blocks; only rows that pass are decoded.

mod encoded;
mod gather;
mod lookup;
mod predicate;
mod selection;

use std::rc::Rc;

use damson_plan::sliced::{Field, Scan};
use damson_types::column::BATCH_ROWS;
use damson_types::ids::ColumnId;
use damson_types::scan::{Attribute, Block, Codes, RowGroup, Rows};
use damson_types::{Batch, Result, Type};

pub use self::predicate::is_pure;
use self::selection::Selection;
use crate::Flow;
use crate::context::{Context, Task};
use crate::key_filter;
use crate::output::{flow, ids, positions};

/// How many row groups ahead a scan asks the disk for.
const READ_AHEAD_GROUPS: usize = 8;

pub async fn run(Task { context, node, filters, sink }: Task<'_>, plan: &Scan) -> Result<Flow> {
    let fields = Fields::new(context, plan);
    let returned = positions(ids(node), &fields.ids)?;
    let filters = key_filter::within(filters, node);
    let mut predicates = predicate::compile(context, &fields, &plan.filter, &filters).await?;
    let lookup = match &plan.lookup {
        Some(lookup) => Some((&lookup.index, lookup::key_ranges(context, lookup).await?)),
        None => lookup::for_join(&plan.join_indexes, &filters)
            .inspect(|(_, ranges)| context.note(node, |report| report.keys_looked_up += ranges.len() as u64)),
    };
    let lookup = lookup.as_ref().map(|(index, ranges)| (*index, ranges.as_slice()));
    let mut groups = context.environment.tables()?.row_groups(plan.storage, lookup).await?;
    // A top-N that meets the best rows first can rule out the other groups.
    if let Some((column, high)) =
        filters.iter().find_map(|filter| Some((filter.column, filter.set.prefers_high?)))
    {
        let field = fields.position(column)?;
        groups.sort_by_cached_key(|stored| {
            let range = Group { context, stored: stored.as_ref(), fields: &fields }.range(field);
            range.map(|(least, greatest)| if high { !greatest } else { least })
        });
    }
    let attributes = if groups.len() > 1 { fields.attributes() } else { vec![] };

    let mut requested = 0;
    for (position, stored) in groups.iter().enumerate() {
        let group = Group { context, stored: stored.as_ref(), fields: &fields };
        context.environment.tables()?.on_scanned(group.rows());
        if predicates.iter().any(|predicate| predicate.excludes(&group)) {
            continue;
        }
        // Further and further, so that a scan that stops early has read little in vain.
        let horizon = groups.len().min(position + 1 + (2 * position + 1).min(READ_AHEAD_GROUPS));
        for next in &groups[requested.max(position)..horizon] {
            let next = Group { context, stored: next.as_ref(), fields: &fields };
            if !predicates.iter().any(|predicate| predicate.excludes(&next)) {
                next.stored.read_ahead(&attributes);
            }
        }
        requested = horizon;
        let mut selection = Selection::new(group.rows(), stored.visible());
        predicate::reorder(&mut predicates);
        for predicate in &mut predicates {
            if selection.count() > 0 {
                predicate.apply(&group, &mut selection).await?;
            }
        }
        context.pause().await;
        if selection.count() == 0 {
            continue;
        }
        let blocks = group.blocks(&returned).await?;
        for rows in selection.chunks(BATCH_ROWS) {
            flow!(sink.push(group.read(&returned, &blocks, rows)).await);
            context.pause().await;
        }
    }
    Ok(Flow::More)
}

/// What a scan can read. Its tests and output name a field by its position here.
struct Fields<'a> {
    ids: Vec<ColumnId>,
    fields: &'a [(ColumnId, Field)],
    segment: i64,
}

impl<'a> Fields<'a> {
    fn new(context: &Context, plan: &'a Scan) -> Fields<'a> {
        let segment = context.environment.segment().map_or(-1, |segment| segment.0.into());
        Fields { ids: plan.fields.iter().map(|(id, _)| *id).collect(), fields: &plan.fields, segment }
    }

    fn position(&self, id: ColumnId) -> Result<usize> {
        Ok(positions([id], &self.ids)?[0])
    }

    fn attributes(&self) -> Vec<Attribute> {
        let stored = |(_, field): &(ColumnId, Field)| {
            if let Field::Attribute(attribute) = field { Some(attribute.clone()) } else { None }
        };
        self.fields.iter().filter_map(stored).collect()
    }
}

/// A row group, seen through a scan's fields.
struct Group<'a> {
    context: &'a Context<'a>,
    stored: &'a dyn RowGroup,
    fields: &'a Fields<'a>,
}

impl Group<'_> {
    fn rows(&self) -> usize {
        self.stored.rows()
    }

    fn ty(&self, field: usize) -> &Type {
        match &self.fields.fields[field].1 {
            Field::Attribute(attribute) => &attribute.ty,
            Field::RowId => &Type::Int8,
            Field::SegmentId => &Type::Int4,
        }
    }

    fn range(&self, field: usize) -> Option<(i64, i64)> {
        match &self.fields.fields[field].1 {
            Field::Attribute(attribute) => self.stored.range(attribute),
            Field::RowId => None,
            Field::SegmentId => Some((self.fields.segment, self.fields.segment)),
        }
    }

    async fn block(&self, field: usize) -> Result<Rc<Block>> {
        match &self.fields.fields[field].1 {
            Field::Attribute(attribute) => self.stored.block(attribute).await,
            Field::RowId => self.stored.row_ids().await,
            Field::SegmentId => Ok(Rc::new(Block::Narrow {
                base: self.fields.segment,
                codes: Codes::U8(vec![0; self.rows()]),
                nulls: None,
            })),
        }
    }

    async fn blocks(&self, fields: &[usize]) -> Result<Vec<Rc<Block>>> {
        let mut blocks = Vec::with_capacity(fields.len());
        for &field in fields {
            blocks.push(self.block(field).await?);
        }
        Ok(blocks)
    }

    fn read(&self, fields: &[usize], blocks: &[Rc<Block>], rows: Rows) -> Batch {
        let columns = fields.iter().zip(blocks).map(|(&field, block)| block.read(self.ty(field), rows));
        Batch::new(columns.collect(), rows.count())
    }
}
