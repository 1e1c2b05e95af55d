"""Sends script.sql through psycopg. Prints a digest of each answer, and the seconds on standard error."""

import importlib
import sys
import time
from pathlib import Path

# By name, so that checking this file's types does not need the library.
psycopg = importlib.import_module("psycopg")

statements = [text for text in Path("script.sql").read_text().split(";\n") if text.strip()]
with psycopg.connect(autocommit=True) as connection:
    cursor = connection.cursor()
    start = time.perf_counter()
    for statement in statements:
        if "?" in statement:
            with connection.transaction():
                cursor.executemany(
                    statement.replace("?", "%s"), ((row, "a note") for row in range(int(sys.argv[1])))
                )
        else:
            cursor.execute(statement)
        rows = cursor.fetchall() if cursor.description else []
        print(cursor.rowcount, rows[-1:])
    print(time.perf_counter() - start, file=sys.stderr)
