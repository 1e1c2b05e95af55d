"""A master that requires TLS."""

import subprocess

import psycopg
import pytest
from conftest import DAMSON


@pytest.fixture
def strict(tmp_path):
    """The URL of such a cluster, and its master's certificate."""
    data = tmp_path / "data"
    command = [DAMSON, "--data", data]
    subprocess.run([*command, "start", "--port", "0", "--segments", "1"], check=True)
    subprocess.run([*command, "stop"], check=True)
    for settings in (data / "cluster.toml", data / "master/cluster.toml"):
        settings.write_text(settings.read_text().replace("[master]", "[master]\nrequire_tls = true"))
    subprocess.run([*command, "start"], check=True)
    try:
        yield subprocess.check_output([*command, "url"], text=True).strip(), data / "master/server.crt"
    finally:
        subprocess.run([*command, "stop"], check=True)


def test_only_encrypted_logins_are_admitted(strict):
    url, certificate = strict
    with psycopg.connect(url, sslmode="verify-full", sslrootcert=str(certificate)) as connection:
        assert connection.pgconn.ssl_in_use
        assert connection.execute("SELECT 1 + 1").fetchone() == (2,)
    with pytest.raises(psycopg.OperationalError, match="requires TLS"):
        psycopg.connect(url, sslmode="disable")


def test_the_password_is_bound_to_the_certificate(strict):
    url, _ = strict
    for binding in ("require", "disable"):
        with psycopg.connect(url, sslmode="require", channel_binding=binding) as connection:
            assert connection.execute("SELECT 1 + 1").fetchone() == (2,)
    assert subprocess.check_output([DAMSON, "--url", url, "sql", "-tAc", "SELECT 1 + 1"]) == b"2\n"
