"""Writes the Parquet files beside this script, with DuckDB and pyarrow from PyPI."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

here = Path(__file__).parent

duckdb.sql("""
    SELECT 1 AS "Id", (-128)::tinyint AS tiny, 18446744073709551615::ubigint AS huge, 0.1::float AS f4,
        -12.5::decimal(4,1) AS narrow, 12345678901234567890.12::decimal(30,2) AS wide, 'é"\\' AS words,
        '\\x00\\xff'::blob AS bytes, DATE '0001-01-01' AS day, TIME '23:59:59.5' AS clock,
        TIMESTAMP '9999-12-31 23:59:59' AS moment, TIMESTAMPTZ '2024-06-01 12:00:00+02' AS instant,
        'infinity'::date AS never, '-infinity'::timestamp AS always, INTERVAL '14 months 3 days 1.5 seconds' AS span,
        'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid AS key, '{"a": 1}'::json AS doc, ['x,y', NULL] AS tags,
        {'n': 1, 'inner': [[1], []]} AS nested, MAP {1: true} AS pairs, 'b'::ENUM('a', 'b') AS choice
    UNION ALL BY NAME SELECT 2 AS "Id" ORDER BY 1
""").write_parquet(str(here / "duckdb.parquet"))

columns = {
    "id": pa.array([1, 2], pa.uint32()),
    "category": pa.array(["red", None]).dictionary_encode(),
    "large": pa.array(["", None], pa.large_string()),
    "nanos": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns", "America/New_York")),
    "seconds": pa.array([dt.time(1, 2, 3), None], pa.time32("s")),
    "span": pa.array([90_000, None], pa.duration("ms")),
    "widest": pa.array([Decimal("1" * 45 + ".5"), None], pa.decimal256(50, 1)),
    "nothing": pa.nulls(2),
    "numbers": pa.array([[1.5, float("nan")], []], pa.large_list(pa.float64())),
    "spans": pa.array([[{"s": 1500}], None], pa.large_list(pa.struct([("s", pa.duration("ms"))]))),
}
pq.write_table(pa.table(columns), here / "pyarrow.parquet", row_group_size=1)

moments = pa.array([dt.datetime.fromisoformat("9999-12-31 23:59:59"), None], pa.timestamp("us"))
pq.write_table(
    pa.table({"id": [1, 2], "moment": moments, "moments": pa.ListArray.from_arrays([0, 2, 2], moments)}),
    here / "int96.parquet",
    use_deprecated_int96_timestamps=True,
    store_schema=False,
    compression="gzip",
)

pq.write_table(
    pa.table({"unmarked": ["é word".encode()]}),
    here / "checked.parquet",
    compression="none",
    write_statistics=False,
    write_page_checksum=True,
)
