//! TPC-H: data, query templates and SF1 answers from `tpchgen`.

mod queries;

use std::fmt::Display;
use std::io::Write;
use std::sync::Arc;

use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator, PartSuppGenerator,
    RegionGenerator, SupplierGenerator,
};

use super::{PART_ROWS, Schema, Suite, Table};
pub use queries::queries;

/// With a seed, the queries' parameters are random. Without, they are the standard's validation values.
pub fn suite(scale: f64, seed: Option<u64>) -> Suite {
    Suite { name: "tpch", scale, tables: tables(scale), queries: queries(scale, seed) }
}

fn tables(scale: f64) -> Vec<Table> {
    let rows = |at_scale_one: f64| (at_scale_one * scale) as u64;
    let [region, nation, supplier, customer, part, partsupp, orders, lineitem] = schemas();
    vec![
        table(region, 5, move |n, of| text(RegionGenerator::new(scale, n, of))),
        table(nation, 25, move |n, of| text(NationGenerator::new(scale, n, of))),
        table(supplier, rows(1e4), move |n, of| text(SupplierGenerator::new(scale, n, of))),
        table(customer, rows(15e4), move |n, of| text(CustomerGenerator::new(scale, n, of))),
        table(part, rows(2e5), move |n, of| text(PartGenerator::new(scale, n, of))),
        table(partsupp, 4 * rows(2e5), move |n, of| text(PartSuppGenerator::new(scale, n, of))),
        table(orders, rows(15e5), move |n, of| text(OrderGenerator::new(scale, n, of))),
        table(lineitem, rows(6e6), move |n, of| text(LineItemGenerator::new(scale, n, of))),
    ]
}

fn table(schema: Schema, rows: u64, generate: impl Fn(i32, i32) -> Vec<u8> + Send + Sync + 'static) -> Table {
    let parts = rows.div_ceil(PART_ROWS).max(1);
    Table { schema, rows, parts, generate: Arc::new(move |part| generate(part as i32 + 1, parts as i32)) }
}

/// `tpchgen` ends each field with a bar, which no value contains.
fn text(rows: impl IntoIterator<Item: Display>) -> Vec<u8> {
    let mut out = Vec::new();
    for row in rows {
        write!(out, "{row}").expect("a Vec takes any write");
        out.pop();
        out.push(b'\n');
    }
    out.iter_mut().for_each(|byte| *byte = if *byte == b'|' { b'\t' } else { *byte });
    out
}

fn schemas() -> [Schema; 8] {
    [
        Schema {
            name: "region",
            columns: "r_regionkey integer, r_name char(25), r_comment varchar(152)",
            sorted_by: "r_regionkey",
            ..Schema::default()
        },
        Schema {
            name: "nation",
            columns: "n_nationkey integer, n_name char(25), n_regionkey integer, n_comment varchar(152)",
            sorted_by: "n_nationkey",
            ..Schema::default()
        },
        Schema {
            name: "supplier",
            columns: "s_suppkey integer, s_name char(25), s_address varchar(40), s_nationkey integer, \
                s_phone char(15), s_acctbal numeric(15,2), s_comment varchar(101)",
            distributed_by: Some("s_suppkey"),
            sorted_by: "s_suppkey",
            indexes: &["s_suppkey"],
            ..Schema::default()
        },
        Schema {
            name: "customer",
            columns: "c_custkey integer, c_name varchar(25), c_address varchar(40), c_nationkey integer, \
                c_phone char(15), c_acctbal numeric(15,2), c_mktsegment char(10), c_comment varchar(117)",
            distributed_by: Some("c_custkey"),
            sorted_by: "c_custkey",
            indexes: &["c_custkey"],
            few_values: &["c_mktsegment"],
            ..Schema::default()
        },
        Schema {
            name: "part",
            columns: "p_partkey integer, p_name varchar(55), p_mfgr char(25), p_brand char(10), \
                p_type varchar(25), p_size integer, p_container char(10), p_retailprice numeric(15,2), \
                p_comment varchar(23)",
            distributed_by: Some("p_partkey"),
            sorted_by: "p_partkey",
            indexes: &["p_partkey"],
            few_values: &["p_mfgr", "p_brand", "p_type", "p_container"],
            ..Schema::default()
        },
        Schema {
            name: "partsupp",
            columns: "ps_partkey integer, ps_suppkey integer, ps_availqty integer, \
                ps_supplycost numeric(15,2), ps_comment varchar(199)",
            distributed_by: Some("ps_partkey"),
            sorted_by: "ps_partkey",
            indexes: &["ps_partkey, ps_suppkey"],
            ..Schema::default()
        },
        Schema {
            name: "orders",
            columns: "o_orderkey bigint, o_custkey integer, o_orderstatus char(1), \
                o_totalprice numeric(15,2), o_orderdate date, o_orderpriority char(15), o_clerk char(15), \
                o_shippriority integer, o_comment varchar(79)",
            distributed_by: Some("o_orderkey"),
            sorted_by: "o_orderkey",
            indexes: &["o_orderkey", "o_custkey"],
            few_values: &["o_orderstatus", "o_orderpriority"],
            ..Schema::default()
        },
        Schema {
            name: "lineitem",
            columns: "l_orderkey bigint, l_partkey integer, l_suppkey integer, l_linenumber integer, \
                l_quantity numeric(15,2), l_extendedprice numeric(15,2), l_discount numeric(15,2), \
                l_tax numeric(15,2), l_returnflag char(1), l_linestatus char(1), l_shipdate date, \
                l_commitdate date, l_receiptdate date, l_shipinstruct char(25), l_shipmode char(10), \
                l_comment varchar(44)",
            distributed_by: Some("l_orderkey"),
            sorted_by: "l_orderkey",
            indexes: &["l_orderkey", "l_partkey, l_suppkey"],
            few_values: &["l_returnflag", "l_linestatus", "l_shipinstruct", "l_shipmode"],
            ..Schema::default()
        },
    ]
}
