"""psql's describing commands and its tab completion."""

import os
import pty
import select
import subprocess
import time

import pytest


def psql(url, *commands):
    arguments = [word for command in commands for word in ("-c", command)]
    done = subprocess.run(["psql", url, "-XA", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("command", "lines"),
    [
        (r"\d", ["public|customers|table|damson", "public|customers_id_seq|sequence|damson"]),
        (
            r"\d customers",
            [
                "id|integer||not null|nextval('customers_id_seq'::regclass)",
                "name|character varying(20)||not null|",
                '"customers_pkey" PRIMARY KEY, btree (id)',
                '"by_name" btree (name)',
                '"solvent" CHECK (credit >= 0)',
                'TABLE "shop.orders" CONSTRAINT "orders_customer_fkey" FOREIGN KEY (customer)',
            ],
        ),
        (r"\d+ customers", ["|extended|||In full", "tags|text[]|"]),
        (r"\d shop.orders", ["generated always as identity", "REFERENCES customers(id) ON DELETE CASCADE"]),
        (r"\d+ events", ["RANGE (day)", "events_2024 FOR VALUES FROM ('2024-01-01') TO ('2025-01-01')"]),
        (r"\d+ events_2024", ["Partition of: events FOR VALUES"]),
        (r"\d+ rich", ["WHERE credit > 100"]),
        (r"\d by_name", ['btree, for table "public.customers"']),
        (r"\d customers_id_seq", ["integer|1|1|2147483647|1|no|1", "Owned by: public.customers.id"]),
        (r"\dt+", ["public|events|partitioned table|damson|permanent|", "|Who buys"]),
        (r"\dt shop.*", ["shop|orders|table|damson"]),
        (r"\di+", ["public|by_name|index|damson|customers|permanent|btree|"]),
        (r"\dv", ["public|rich|view|damson"]),
        (r"\df", ["public|twice|integer|n integer DEFAULT 1|func"]),
        (r"\df+ twice", ["immutable", "SELECT 2 * n"]),
        (r"\df lower", ["pg_catalog|lower|"]),
        (r"\sf twice", ["CREATE OR REPLACE FUNCTION public.twice"]),
        (r"\dn+", ["public|damson|", "shop|damson|"]),
        (r"\du+", ["clerk||{}", "damson|Superuser, Create role, Create DB"]),
        (r"\dp", ["clerk=r/damson", "name:\n  clerk=w/damson"]),
        (r"\dP+", ["public|events|damson|"]),
        (r"\l+", ["test_psql|damson|UTF8|C|C|"]),
        (r"\dT int4", ["pg_catalog|integer|"]),
        (r"\dx", ["gp_toolkit|1.0|pg_catalog"]),
        (r"\ddp", ["(0 rows)"]),
        (r"\drds", []),
        (r"\db", ["pg_default|damson"]),
    ],
)
def test_describing(url, command, lines):
    output = psql(url, "\\set QUIET on", command)
    for line in lines:
        assert line in output


def test_copy_both_ways(url, tmp_path):
    file = tmp_path / "rows.csv"
    psql(
        url,
        f"\\copy customers to {file} csv header",
        "CREATE TEMP TABLE t (LIKE customers) DISTRIBUTED RANDOMLY",
    )
    commands = [
        "CREATE TEMP TABLE t (LIKE customers)",
        f"\\copy t from {file} csv header",
        "TABLE t ORDER BY 1",
    ]
    assert "1|Ada|150.00|{a,b}\n2|Bo|5.00|\n" in psql(url, *commands)


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("SELECT * FROM shop.or", "orders"),
        ("UPDATE customers SET cr", "credit"),
        ("DROP INDEX by_", "name"),
        ("ALTER ROLE cle", "clerk"),
        ("SHOW statement_t", "timeout"),
    ],
)
def test_tab_completion(url, typed, completed):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "dumb", "PSQL_HISTORY": os.devnull}
    with subprocess.Popen(
        ["psql", url, "-X"], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as shell:
        try:
            read_until(ours, "=#")
            os.write(ours, f"{typed}\t".encode())
            read_until(ours, completed)
        finally:
            shell.kill()
    os.close(ours)
    os.close(theirs)


def read_until(terminal, wanted):
    seen, deadline = "", time.monotonic() + 20
    while wanted not in seen:
        assert select.select([terminal], [], [], max(0, deadline - time.monotonic()))[0], seen
        seen += os.read(terminal, 4096).decode().replace("\a", "")
