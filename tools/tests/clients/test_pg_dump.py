"""PostgreSQL's pg_dump keeps a database's objects, rows and distribution."""

import re
import subprocess

import psycopg
import pytest
from conftest import DAMSON, HERE

CHECKS = [
    "SELECT localoid::regclass::text, pg_get_table_distributedby(localoid) FROM gp_distribution_policy",
    "SELECT * FROM shop.items",
    "SELECT * FROM colours",
    "SELECT * FROM notes",
    "SELECT tableoid::regclass::text, * FROM sales",
    "SELECT * FROM shop.priced",
    "SELECT * FROM shop.everything",
    "SELECT * FROM shop.totals",
    "SELECT * FROM all_colours(), counted(2)",
    "SELECT nextval('batches'), nextval('shop.items_id_seq')",
    "INSERT INTO colours (title) VALUES ('new') RETURNING *",
    "SELECT urilocation, fmtopts, rejectlimit, logerrors FROM pg_exttable",
]


def run(*command, text=None):
    return subprocess.run(command, input=text, text=True, check=True, stdout=subprocess.PIPE).stdout


def dump(url):
    """Without the random key that newer versions put around the script."""
    return re.sub(r"(?m)^\\(un)?restrict .*\n", "", run("pg_dump", url))


def answers(url):
    with psycopg.connect(url) as connection:
        return [sorted(map(repr, connection.execute(query))) for query in CHECKS]


@pytest.fixture
def fresh(tmp_path):
    command = [DAMSON, "--data", tmp_path / "data"]
    run(*command, "start", "--port", "0", "--segments", "2")
    try:
        yield run(*command, "url").strip()
    finally:
        run(*command, "stop")


def test_a_dump_restores_into_a_fresh_cluster(cluster, fresh):
    source = f"{cluster.rsplit('/', 1)[0]}/dumped"
    run("psql", cluster, "-c", "CREATE DATABASE dumped")
    run("psql", source, "-v", "ON_ERROR_STOP=1", "-f", HERE / "dumped.sql")
    script = dump(source)
    run("psql", fresh, "-v", "ON_ERROR_STOP=1", text=script)
    assert sorted(dump(fresh).splitlines()) == sorted(script.splitlines())
    assert answers(fresh) == answers(source)


def test_one_table_restores_through_the_shell(url, fresh):
    script = run("pg_dump", url, "--table=customers", "--no-privileges")
    run(DAMSON, "--url", fresh, "sql", text=script)
    assert run("psql", fresh, "-XAtc", "SELECT name FROM customers WHERE id = 1") == "Ada\n"
