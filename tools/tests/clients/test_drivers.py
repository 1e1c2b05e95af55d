"""psycopg, asyncpg, SQLAlchemy, pandas and JDBC."""

import asyncio
import datetime as dt
import os
import subprocess
import uuid
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import asyncpg
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa

TYPES = [
    "int8",
    "numeric",
    "text",
    "bytea",
    "date",
    "timestamptz",
    "interval",
    "uuid",
    "int4[]",
    "text[]",
    "bool",
]
VALUES = (
    2**60,
    Decimal("-1.50"),
    "é'",
    b"\0\xff",
    dt.date(2024, 2, 29),
    dt.datetime(2024, 1, 1, 12, tzinfo=dt.UTC),
    dt.timedelta(days=1, microseconds=5),
    uuid.UUID(int=7),
    [1, None],
    ["a,b"],
    True,
)


@pytest.fixture
def engine(url):
    engine = sa.create_engine(url.replace("postgresql", "postgresql+psycopg", 1))
    yield engine
    engine.dispose()


def test_psycopg(url):
    with psycopg.connect(url) as connection:
        select = "SELECT " + ", ".join(f"%s::{ty}" for ty in TYPES)
        for binary in (False, True):
            assert connection.execute(select, VALUES, binary=binary).fetchone() == VALUES
        connection.execute("CREATE TEMP TABLE t (a int, b text)")
        connection.cursor().executemany("INSERT INTO t VALUES (%s, %s)", [(n, str(n)) for n in range(20)])
        with connection.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write_row((20, None))
        with pytest.raises(psycopg.errors.DivisionByZero), connection.transaction():
            connection.execute("SELECT 1 / 0")
        with connection.cursor("held") as cursor:
            cursor.itersize = 4
            assert [a for (a,) in cursor.execute("SELECT a FROM t ORDER BY a")] == list(range(21))
        assert psycopg.types.TypeInfo.fetch(connection, "numeric").array_oid == 1231


def test_asyncpg(url):
    async def run():
        async with asyncpg.create_pool(url, min_size=1, max_size=2) as pool, pool.acquire() as connection:
            select = "SELECT " + ", ".join(f"${n}::{ty}" for n, ty in enumerate(TYPES, 1))
            assert tuple(await connection.fetchrow(select, *VALUES)) == VALUES
            await connection.execute("CREATE TABLE numbers (a int, b numeric[])")
            await connection.copy_records_to_table("numbers", records=[(n, [Decimal(n)]) for n in range(99)])
            await connection.executemany("INSERT INTO numbers VALUES ($1)", [(99,)])
            async with connection.transaction():
                rows = [row["a"] async for row in connection.cursor("TABLE numbers ORDER BY a", prefetch=7)]
            assert rows == list(range(100))
            # It keeps the statement, and prepares it again when told that its columns have changed.
            assert len(await connection.fetchrow("TABLE numbers")) == 2
            await connection.execute("ALTER TABLE numbers ADD c int")
            assert len(await connection.fetchrow("TABLE numbers")) == 3

    asyncio.run(run())


def test_sqlalchemy_reflection(engine):
    inspector = sa.inspect(engine)
    assert {"public", "shop"} <= set(inspector.get_schema_names())
    assert {"customers", "events"} <= set(inspector.get_table_names())
    assert inspector.get_view_names() == ["rich"]
    assert "credit > 100" in inspector.get_view_definition("rich")
    assert "customers_id_seq" in inspector.get_sequence_names()
    columns = [
        (c["name"], str(c["type"]), c["nullable"], c["comment"]) for c in inspector.get_columns("customers")
    ]
    assert columns == [
        ("id", "INTEGER", False, None),
        ("name", "VARCHAR(20)", False, "In full"),
        ("credit", "NUMERIC(10, 2)", True, None),
        ("tags", "ARRAY", True, None),
    ]
    assert inspector.get_pk_constraint("customers")["constrained_columns"] == ["id"]
    assert [(i["name"], i["column_names"]) for i in inspector.get_indexes("customers")] == [
        ("by_name", ["name"])
    ]
    assert [c["sqltext"] for c in inspector.get_check_constraints("customers")] == ["credit >= 0"]
    assert inspector.get_table_comment("customers") == {"text": "Who buys"}
    (key,) = inspector.get_foreign_keys("orders", schema="shop")
    assert (key["referred_table"], key["options"]) == ("customers", {"ondelete": "CASCADE"})
    assert inspector.get_unique_constraints("orders", schema="shop")[0]["column_names"] == ["id", "customer"]
    assert inspector.get_columns("orders", schema="shop")[0]["identity"]["always"]

    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    with engine.connect() as connection:
        assert connection.execute(sa.select(metadata.tables["rich"])).all() == [(1, "Ada")]


def test_pandas(engine):
    days = pd.date_range("2024-01-01", periods=3)
    frame = pd.DataFrame({"n": [1, 2, 3], "x": [0.5, None, 2.0], "Name": ["a", None, "c"], "day": days})
    for _ in range(2):
        frame.to_sql("frame", engine, if_exists="replace", index=False)
    for back in (pd.read_sql("SELECT * FROM frame", engine), pd.read_sql_table("frame", engine)):
        pd.testing.assert_frame_equal(back.sort_values("n", ignore_index=True), frame, check_dtype=False)


def test_jdbc(url):
    driver, parts = os.environ.get("JDBC_JAR", "/usr/share/java/postgresql.jar"), urlsplit(url)
    address = f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}"
    source = Path(__file__).with_name("Jdbc.java")
    subprocess.run(["java", "-cp", driver, source, address, parts.username, parts.password], check=True)
