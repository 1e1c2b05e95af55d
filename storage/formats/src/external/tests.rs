use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use damson_types::copy::{ColumnRange, ExternalScan, ExternalTable};
use damson_types::ids::Oid;
use damson_types::{Batch, Type, Value, column};

use super::{Scan, Sink, Site};

fn site(segment: usize, machines: [&str; 3]) -> Site {
    let hosts =
        (1..).zip(machines).map(|(number, machine)| (format!("sdw{number}"), machine.to_owned())).collect();
    Site { segment, hosts, machine_name: "box".to_owned() }
}

fn table(location: String, format: &str) -> ExternalTable {
    let column_names = vec!["a".to_owned(), "b".to_owned()];
    let options = ExternalTable::format(format, &[], None, false, &column_names).unwrap();
    ExternalTable {
        oid: Oid(1),
        name: "t".to_owned(),
        column_names,
        types: vec![Type::Int8; 2],
        locations: vec![location],
        options,
    }
}

/// The values of column `b` that each segment reads.
fn read(table: &ExternalTable, machines: [&str; 3], ranges: &[ColumnRange]) -> [Vec<i64>; 3] {
    [0, 1, 2].map(|segment| {
        let spec = ExternalScan { table: table.clone(), positions: vec![1], ranges: ranges.to_vec() };
        let mut scan = Scan::new(spec, site(segment, machines), Default::default());
        let batches = std::iter::from_fn(|| scan.step().unwrap()).flatten();
        batches.flat_map(|batch| batch.columns[0].as_primitive::<Int64Type>().values().to_vec()).collect()
    })
}

fn sorted(shares: [Vec<i64>; 3]) -> Vec<i64> {
    let mut values = shares.concat();
    values.sort();
    values
}

#[test]
fn the_segments_of_its_machine_share_a_large_file() {
    let directory = tempfile::tempdir().unwrap();
    let text: String = (0..9000).map(|row| format!("{:1000},{row}\n", 1)).collect();
    std::fs::write(directory.path().join("a.csv"), text).unwrap();
    let table = table(format!("file://sdw2{}/*.csv", directory.path().display()), "csv");
    let shares = read(&table, ["10.0.0.1", "10.0.0.2", "10.0.0.2"], &[]);
    assert_eq!(shares.each_ref().map(Vec::is_empty), [true, false, false]);
    assert_eq!(sorted(shares), (0..9000).collect::<Vec<_>>());
}

#[test]
fn written_files_read_back_and_parquet_skips_what_is_out_of_range() {
    for (format, rows_in_range) in [("text", 0..30), ("parquet", 10..20)] {
        let (directory, machines) = (tempfile::tempdir().unwrap(), ["127.0.0.1"; 3]);
        let table = table(format!("file://box{}/out", directory.path().display()), format);
        for segment in 0..3 {
            let values = column::primitive::<Int64Type>(
                (0..10).map(|row| 10 * segment + row).collect::<Vec<i64>>(),
                None,
            );
            let mut sink =
                Sink::open(table.clone(), &site(segment as usize, machines), Default::default()).unwrap();
            sink.write(&Batch::new(vec![values; 2], 10)).and_then(|()| sink.flush()).unwrap();
        }
        assert_eq!(sorted(read(&table, machines, &[])), (0..30).collect::<Vec<_>>());
        let range = ColumnRange { position: 0, low: Some(Value::Int(10)), high: Some(Value::Int(19)) };
        assert_eq!(sorted(read(&table, machines, &[range])), rows_in_range.collect::<Vec<_>>());
    }
}
