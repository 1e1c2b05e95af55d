//! The few statements that the simulated sessions run on a segment.

use damson_engine::{Claim, Destination, Engine, View, Writer};
use damson_types::ids::{AttributeId, IndexId, StorageId};
use damson_types::scan::{Attribute, Index, KeyRange, Rows, Visible};
use damson_types::{Batch, Result, Type, Value, column, rows};

use crate::model::{Effects, Row, Table};

#[derive(Clone)]
pub enum Work {
    /// Reports every row as inserted.
    Read { by_index: bool },
    /// Skips an account that exists.
    Insert(Vec<Row>),
    /// Adds an amount to an account.
    Add(i64, i64),
    /// Deletes those ledger rows of a key whose value is a multiple of a number.
    Delete(i64, i64),
}

fn attributes() -> [Attribute; 2] {
    [1, 2].map(|id| Attribute { id: AttributeId(id), ty: Type::Int8, missing: Value::Null })
}

fn index(table: Table) -> Index {
    let (key, key_names) = (attributes()[..1].to_vec(), vec!["key".into()]);
    Index {
        id: IndexId(table as u64),
        name: format!("{table:?}"),
        key,
        key_names,
        unique: table == Table::Accounts,
    }
}

pub async fn execute(engine: &Engine, writer: &Writer, view: View, work: Work) -> Result<Effects> {
    let only = |key| Some(KeyRange { prefix: vec![Value::Int(key)], ..KeyRange::default() });

    let mut effects = Effects::default();
    match work {
        Work::Read { by_index } => {
            for table in [Table::Accounts, Table::Ledger] {
                let found = find(engine, view, table, by_index.then(KeyRange::default)).await?;
                effects.inserted.extend(found.into_iter().map(|(_, row)| row));
            }
        }
        Work::Insert(rows) => effects.inserted = insert(writer, rows, true).await?,
        Work::Add(key, amount) => {
            effects.deleted =
                delete(writer, Table::Accounts, find(engine, view, Table::Accounts, only(key)).await?)
                    .await?;
            let changed =
                effects.deleted.iter().map(|row| Row { value: row.value + amount, ..*row }).collect();
            effects.inserted = insert(writer, changed, false).await?;
        }
        Work::Delete(key, divisor) => {
            let mut found = find(engine, view, Table::Ledger, only(key)).await?;
            found.retain(|(_, row)| row.value % divisor == 0);
            effects.deleted = delete(writer, Table::Ledger, found).await?;
        }
    }
    Ok(effects)
}

async fn find(engine: &Engine, view: View, table: Table, range: Option<KeyRange>) -> Result<Vec<(i64, Row)>> {
    let (index, [key, value], mut found) = (index(table), attributes(), Vec::new());
    let lookup = range.as_ref().map(|range| (&index, std::slice::from_ref(range)));
    for group in engine.row_groups(view, StorageId(table as u64), lookup).await? {
        let visible: Vec<u16> = match group.visible() {
            None => (0..group.rows() as u16).collect(),
            Some(Visible::Mask(mask)) => mask.set_indices().map(|row| row as u16).collect(),
            Some(Visible::Rows(rows)) => rows,
        };
        let blocks = [group.row_ids().await?, group.block(&key).await?, group.block(&value).await?];
        let [ids, keys, values] = blocks.map(|block| {
            column::integers(&block.read(&Type::Int8, Rows::Listed(&visible))).unwrap().to_vec()
        });
        found.extend(
            (0..visible.len()).map(|row| (ids[row], Row { table, key: keys[row], value: values[row] })),
        );
    }
    Ok(found)
}

async fn delete(writer: &Writer, table: Table, found: Vec<(i64, Row)>) -> Result<Vec<Row>> {
    let (ids, rows): (Vec<i64>, Vec<Row>) = found.into_iter().unzip();
    let claimed = writer.claim(StorageId(table as u64), &ids, Claim::Delete).await?;
    assert_eq!(claimed.count_set_bits(), ids.len());
    Ok(rows)
}

async fn insert(writer: &Writer, new: Vec<Row>, skips: bool) -> Result<Vec<Row>> {
    let Some(&Row { table, .. }) = new.first() else { return Ok(new) };
    let (attributes, indexes) = (attributes(), [index(table)]);
    let skip_conflicts = &[indexes[0].id][..usize::from(skips && indexes[0].unique)];
    let storage = StorageId(table as u64);
    let mut inserter = writer.inserter(Destination {
        storage,
        attributes: &attributes,
        indexes: &indexes,
        skip_conflicts,
        retry_conflicts: &[],
    });
    let column = |field: fn(&Row) -> i64| {
        rows::column(&Type::Int8, &new.iter().map(|row| Value::Int(field(row))).collect::<Vec<_>>())
    };
    let stored =
        inserter.insert(Batch::new(vec![column(|row| row.key), column(|row| row.value)], new.len())).await?;
    inserter.finish().await?;
    Ok((0..new.len())
        .filter(|&row| stored.as_ref().is_none_or(|stored| stored.value(row)))
        .map(|row| new[row])
        .collect())
}
