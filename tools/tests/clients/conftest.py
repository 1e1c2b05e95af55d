"""Real clients against one cluster. DAMSON names the program; by default it is the debug build."""

import os
import subprocess
from pathlib import Path

import psycopg
import pytest

HERE = Path(__file__).parent
DAMSON = os.environ.get("DAMSON", HERE.parents[2] / "target/debug/damson")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    command = [DAMSON, "--data", tmp_path_factory.mktemp("cluster") / "data"]
    subprocess.run([*command, "start", "--port", "0", "--hosts", "2", "--segments", "3"], check=True)
    try:
        yield subprocess.check_output([*command, "url"], text=True).strip()
    finally:
        subprocess.run([*command, "stop"], check=True)


@pytest.fixture(scope="module")
def url(cluster, request):
    """A database for each module, with the objects of shop.sql."""
    name = request.module.__name__
    with psycopg.connect(cluster, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        if not connection.execute("SELECT 1 FROM pg_roles WHERE rolname = 'clerk'").fetchone():
            connection.execute("CREATE ROLE clerk LOGIN PASSWORD 'secret'")
    url = f"{cluster.rsplit('/', 1)[0]}/{name}"
    with psycopg.connect(url) as connection:
        connection.execute((HERE / "shop.sql").read_text())
    return url
