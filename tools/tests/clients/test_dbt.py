"""dbt-postgres: seeds, views, tables, incremental models, tests and the catalog."""

import json
import os
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import psycopg


def test_build_twice(url, tmp_path):
    project, parts = shutil.copytree(Path(__file__).with_name("dbt"), tmp_path / "dbt"), urlsplit(url)
    settings = {"PORT": str(parts.port), "DBT_ENV_SECRET_PASSWORD": parts.password, "DO_NOT_TRACK": "1"}

    def dbt(*arguments):
        command = [Path(sys.executable).with_name("dbt"), *arguments]
        subprocess.run(command, cwd=project, env={**os.environ, **settings}, check=True)

    dbt("build")
    with (project / "seeds/payments.csv").open("a") as seed:
        seed.write("4,2,1.00,2024-01-03\n")
    dbt("build")
    with psycopg.connect(url) as connection:
        assert connection.execute("TABLE marts.totals ORDER BY 1").fetchall() == [(1, 15), (2, 8)]
        assert connection.execute("SELECT count(*), sum(amount) FROM marts.history").fetchone() == (
            4,
            Decimal(23),
        )
    dbt("docs", "generate")
    history = json.loads((project / "target/catalog.json").read_text())["nodes"]["model.shop.history"]
    assert (history["metadata"]["comment"], history["columns"]["id"]["comment"]) == (
        "Every payment",
        "Its key",
    )
