"""Runs DuckDB or ClickHouse for damson-bench: peer.py PACKAGE CORES DIRECTORY.

Each line of input is `[method, arguments]`, and is answered by `{"Ok": value}` or `{"Err": message}`.
A timed query ends when its result is complete inside the engine: making Python objects is not counted.
"""

from __future__ import annotations

import importlib
import json
import re
import sys
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import Any

Row = list[str | None]
Table = dict[str, Any]


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def as_text(value: object) -> str | None:
    if isinstance(value, bool):
        return "t" if value else "f"
    return None if value is None else str(value)


class Peer(ABC):
    connection: Any

    @abstractmethod
    def connect(self) -> Any: ...

    @abstractmethod
    def run(self, connection: Any, sql: str) -> None: ...

    @abstractmethod
    def rows(self, sql: str) -> list[Row]: ...

    @abstractmethod
    def load(self, table: Table, path: str, file_format: str) -> float: ...

    def version(self) -> str | None:
        return self.rows("SELECT version()")[0][0]

    def count(self, name: str) -> int | None:
        if [name] not in self.rows("SHOW TABLES"):
            return None
        return int(self.rows(f"SELECT count(*) FROM {name}")[0][0] or 0)

    def time(self, sql: str, connection: Any = None) -> float:
        start = perf_counter()
        self.run(connection or self.connection, sql)
        return perf_counter() - start

    def streams(self, streams: list[list[str]]) -> list[float]:
        def stream(queries: list[str]) -> list[float]:
            connection = self.connect()
            return [self.time(sql, connection) for sql in queries]

        with ThreadPoolExecutor(len(streams)) as pool:
            return [seconds for times in pool.map(stream, streams) for seconds in times]


class DuckDb(Peer):
    # PostgreSQL's names for DuckDB's own functions. It folds the templates into constants when it plans.
    MACROS = (
        (
            "template(f) AS replace(replace(replace(replace(replace(replace("
            "f, 'YYYY', '%Y'), 'MM', '%m'), 'DD', '%d'), 'HH24', '%H'), 'MI', '%M'), 'SS', '%S')"
        ),
        "to_char(t, f) AS strftime(t, template(f))",
        "to_date(s, f) AS strptime(s, '%Y-%m-%d %H:%M:%S')::date",
        "regexp_like(s, p) AS regexp_matches(s, p)",
        "regexp_substr(s, p) AS regexp_extract(s, p)",
    )

    def __init__(self, cores: str, directory: str) -> None:
        duckdb = importlib.import_module("duckdb")
        self.connection = duckdb.connect(f"{directory}/bench.duckdb", config={"threads": cores})
        self.connection.execute("SET enable_progress_bar = false")
        for macro in self.MACROS:
            self.connection.execute(f"CREATE OR REPLACE MACRO {macro}")
        self.connection.execute("CREATE TYPE IF NOT EXISTS jsonb AS json")

    def connect(self) -> Any:
        return self.connection.cursor()

    def run(self, connection: Any, sql: str) -> None:
        connection.sql(sql).materialize()

    def rows(self, sql: str) -> list[Row]:
        return [[as_text(value) for value in row] for row in self.connection.execute(sql).fetchall()]

    def load(self, table: Table, path: str, file_format: str) -> float:
        columns = ", ".join(" ".join(column) for column in table["columns"])
        self.connection.execute(f"CREATE OR REPLACE TABLE {table['name']} ({columns}); CHECKPOINT")
        options = "HEADER" if file_format == "csv" else r"HEADER false, DELIMITER '\t', NULL '\N', QUOTE ''"
        start = perf_counter()
        self.connection.execute(
            f"COPY {table['name']} FROM {literal(path)} (FORMAT csv, {options}); CHECKPOINT"
        )
        return perf_counter() - start


class ClickHouse(Peer):
    # Standard SQL's meaning for outer joins, rollups and set operations.
    SETTINGS = (
        "join_use_nulls = 1, group_by_use_nulls = 1, aggregate_functions_null_for_empty = 1, "
        "union_default_mode = 'DISTINCT', intersect_default_mode = 'DISTINCT', "
        "except_default_mode = 'DISTINCT', session_timezone = 'UTC', max_execution_time = 300"
    )

    def __init__(self, cores: str, directory: str) -> None:
        self.cores, self.directory = cores, directory
        self.connection = self.connect()

    def connect(self) -> Any:
        connection = importlib.import_module("chdb").connect(self.directory)
        connection.query(f"SET max_threads = {self.cores}, {self.SETTINGS}")
        connection.query("CREATE DATABASE IF NOT EXISTS bench")
        connection.query("USE bench")
        return connection

    def run(self, connection: Any, sql: str) -> None:
        connection.query(sql, "Native")

    def rows(self, sql: str) -> list[Row]:
        lines = self.connection.query(sql, "JSONCompactEachRow").bytes().splitlines()
        return [[as_text(value) for value in json.loads(line, parse_float=str)] for line in lines]

    def load(self, table: Table, path: str, file_format: str) -> float:
        name = table["name"]
        columns = ", ".join(f"{column} {self.native(table, column, ty)}" for column, ty in table["columns"])
        self.connection.query(f"DROP TABLE IF EXISTS {name} SYNC")
        self.connection.query(
            f"CREATE TABLE {name} ({columns}) ENGINE MergeTree ORDER BY ({table['sorted_by']})"
        )
        source = (
            f"file({literal(path)}, {'CSVWithNames' if file_format == 'csv' else 'TSV'}, {literal(columns)})"
        )
        seconds = self.time(f"INSERT INTO {name} SELECT * FROM {source}")
        # Otherwise merges would run in the background while any engine is timed.
        self.connection.query(f"OPTIMIZE TABLE {name} FINAL SETTINGS max_execution_time = 0")
        return seconds

    @staticmethod
    def native(table: Table, column: str, ty: str) -> str:
        ty = re.sub(r"^(var)?char\(\d+\)$", "String", ty)
        if column in table["nullable"]:
            ty = f"Nullable({ty})"
        return f"LowCardinality({ty})" if column in table["few_values"] else ty


def main() -> None:
    package, cores, directory = sys.argv[1:]
    peer = DuckDb(cores, directory) if package == "duckdb" else ClickHouse(cores, directory)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            reply = {"Ok": getattr(peer, method)(*arguments)}
        except Exception as error:  # noqa: BLE001 - whatever the engine raises goes into the report
            reply = {"Err": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
