//! Row groups as one snapshot sees them.

use std::rc::Rc;

use arrow_array::types::Int64Type;
use arrow_buffer::BooleanBuffer;
use damson_types::scan::{Attribute, Block, RowGroup, Visible};
use damson_types::statistics::TableStatistics;
use damson_types::{Result, column};
use futures::future::{LocalBoxFuture, ready, try_join_all};

use super::{Data, Group, RowIds, Table};
use crate::cache::Cache;
use crate::columns::Rows;
use crate::columns::summary::Summary;
use crate::engine::Core;
use crate::transactions::View;

/// The files whose footers, or statistics, the disk is asked for together.
const FILES_READ_AT_ONCE: usize = 32;

struct Scanned {
    data: Data,
    ids: Rc<RowIds>,
    visible: Option<BooleanBuffer>,
    cache: Rc<Cache>,
}

impl RowGroup for Scanned {
    fn rows(&self) -> usize {
        self.ids.len()
    }

    fn visible(&self) -> Option<Visible> {
        self.visible.clone().map(Visible::Mask)
    }

    fn range(&self, attribute: &Attribute) -> Option<(i64, i64)> {
        self.data.range(attribute)
    }

    fn block<'a>(&'a self, attribute: &'a Attribute) -> LocalBoxFuture<'a, Result<Rc<Block>>> {
        Box::pin(self.data.block(attribute, self.ids.len(), &self.cache))
    }

    fn row_ids(&self) -> LocalBoxFuture<'_, Result<Rc<Block>>> {
        Box::pin(ready(Ok(Rc::new(self.ids.block()))))
    }

    fn read_ahead(&self, attributes: &[Attribute]) {
        if let Data::File(file) = &self.data {
            attributes
                .iter()
                .filter_map(|attribute| self.data.place(attribute))
                .for_each(|place| file.read_ahead(place));
        }
    }
}

/// Without the rows that `except` sees.
pub async fn all_rows(
    core: &Core,
    table: &Table,
    view: &View,
    except: Option<&View>,
) -> Result<Vec<Rc<dyn RowGroup>>> {
    let (mut scanned, mut unopened) = (Vec::<Rc<dyn RowGroup>>::new(), Vec::new());
    for group in &mut table.groups.borrow_mut().0 {
        // A row that is updated often leaves versions faster than maintenance clears them.
        if group.tail().is_some() {
            group.tidy(core.horizon.get(), &core.tails);
        }
        let visible = match except {
            None => group.stamps.visible(group.rows(), view),
            Some(other) => Some(group.stamps.difference(group.rows(), view, other)),
        };
        if visible.as_ref().map_or(group.rows(), BooleanBuffer::count_set_bits) == 0 {
            continue;
        }
        if let Data::File(file) = &group.data
            && !file.is_open()
        {
            unopened.push(file.clone());
        }
        scanned.push(Rc::new(Scanned {
            data: group.data.clone(),
            ids: group.ids.clone(),
            visible,
            cache: core.cache.clone(),
        }));
    }
    for files in unopened.chunks(FILES_READ_AT_ONCE) {
        try_join_all(files.iter().map(|file| file.open())).await?;
    }
    Ok(scanned)
}

/// The rows of one group that an index found, as a group of their own.
struct Found {
    data: Data,
    rows: Vec<u16>,
    ids: Vec<i64>,
    cache: Rc<Cache>,
}

impl RowGroup for Found {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn visible(&self) -> Option<Visible> {
        None
    }

    fn range(&self, attribute: &Attribute) -> Option<(i64, i64)> {
        self.data.range(attribute)
    }

    fn block<'a>(&'a self, attribute: &'a Attribute) -> LocalBoxFuture<'a, Result<Rc<Block>>> {
        Box::pin(async {
            Ok(Rc::new(Block::Plain(self.data.column(attribute, &self.rows, &self.cache).await?)))
        })
    }

    fn row_ids(&self) -> LocalBoxFuture<'_, Result<Rc<Block>>> {
        Box::pin(ready(Ok(Rc::new(Block::Plain(column::primitive::<Int64Type>(self.ids.clone(), None))))))
    }
}

pub fn listed_rows(core: &Core, table: &Table, view: &View, mut ids: Vec<i64>) -> Vec<Rc<dyn RowGroup>> {
    ids.sort_unstable();
    ids.dedup();
    let groups = table.groups.borrow();
    let places = ids.into_iter().filter_map(|id| groups.find(id));
    let visible: Vec<_> =
        places.filter(|&(group, row)| groups[group].stamps.row(row).is_visible(view)).collect();
    let found = |places: &[(usize, usize)]| -> Rc<dyn RowGroup> {
        let group = &groups[places[0].0];
        let rows: Vec<u16> = places.iter().map(|&(_, row)| row as u16).collect();
        Rc::new(Found {
            data: group.data.clone(),
            ids: group.ids_of(&rows).collect(),
            rows,
            cache: core.cache.clone(),
        })
    };
    visible.chunk_by(|a, b| a.0 == b.0).map(found).collect()
}

pub async fn statistics(
    core: &Core,
    table: &Table,
    attributes: &[Attribute],
    sample_rows: usize,
) -> Result<TableStatistics> {
    /// Merging in steps bounds the memory that a large table takes.
    const PARTS_MERGED_AT_ONCE: usize = 256;
    table.tidy(core.horizon.get(), &core.tails);
    let all_rows = table.groups.borrow().iter().map(Group::remaining_rows).sum::<usize>().max(1);
    let share = |rows: usize| (sample_rows * rows).div_ceil(all_rows);
    let (mut parts, mut files) = (Vec::new(), Vec::new());
    parts.push(Summary::of(&Rows::new([].into())).statistics(attributes, 0, 0));
    for group in table.groups.borrow().iter() {
        match (&group.data, group.remaining_rows()) {
            (_, 0) => {}
            (Data::File(file), live) => files.push((file.clone(), live)),
            (Data::Tail(tail), _) => {
                let mut live = group.survivors(0);
                live.retain(|&row| group.stamps.row(row.into()).removers().next().is_none());
                parts.push(Summary::of(&tail.rows().take(&live)).statistics(
                    attributes,
                    live.len(),
                    share(live.len()),
                ));
            }
        }
    }
    let merge = |parts: &[TableStatistics]| TableStatistics::merge(&parts.iter().collect::<Vec<_>>());
    for files in files.chunks(FILES_READ_AT_ONCE) {
        try_join_all(files.iter().map(|(file, _)| file.open())).await?;
        files.iter().for_each(|(file, _)| file.read_summary_ahead());
        for &(ref file, live) in files {
            parts.push(file.summary().await?.statistics(attributes, live, share(live)));
            core.files.disk.pause().await;
        }
        if parts.len() >= PARTS_MERGED_AT_ONCE {
            parts = vec![merge(&parts)];
        }
    }
    Ok(merge(&parts))
}
