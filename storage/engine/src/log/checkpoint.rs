//! The engine's whole state as records, which start a new log.

use damson_types::ids::StorageId;

use super::record;
use crate::engine::Core;
use crate::table::Group;

pub fn records(core: &Core) -> Vec<u8> {
    let mut records = Vec::new();
    let output = &mut records;
    for table in core.tables.borrow().values() {
        table.tidy(core.horizon.get(), &core.tails);
        record::table(output, table);
        table.groups.borrow().iter().for_each(|group| put_group(output, table.storage, group));
        table.indexes.borrow().values().for_each(|index| record::runs(output, table.storage, index));
    }
    records
}

fn put_group(output: &mut Vec<u8>, storage: StorageId, group: &Group) {
    let stamps = &group.stamps;
    record::group(output, storage, group, None);
    stamps.inserts().iter().for_each(|(rows, inserter)| record::inserted(output, storage, rows, inserter));
    if stamps.dead.count() > 0 {
        record::deleted(output, storage, stamps.dead.iter().map(|row| group.ids.get(row)), None);
    }
    for (deleter, rows) in stamps.deletes.by_deleter().into_iter().filter(|(deleter, _)| !deleter.is_undone())
    {
        record::deleted(output, storage, rows.into_iter().map(|row| group.ids.get(row)), Some(deleter));
    }
    for (mover, rows) in stamps.moves.by_deleter().into_iter().filter(|(mover, _)| !mover.is_undone()) {
        record::moved(output, storage, rows.into_iter().map(|row| group.ids.get(row)), mover);
    }
}
