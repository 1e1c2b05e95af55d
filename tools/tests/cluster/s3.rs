//! External tables and backups on a real S3 server, which runs on loopback.

use std::fs;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use crate::harness::{Helper, TestCluster, eventually};

const IDENTITIES: &str = r#"{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "key", "secretKey": "secret"}]}]}"#;

/// Gives the port of its S3 interface too.
fn start_seaweed(cluster: &TestCluster) -> (Helper, u16) {
    fs::create_dir(cluster.path("weed")).unwrap();
    fs::write(cluster.path("weed/s3.json"), IDENTITIES).unwrap();
    let mut command = Command::new("weed");
    command.args(["server", "-ip=127.0.0.1", "-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
    command.args([
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=50",
        "-volume.minFreeSpace=0",
    ]);
    let names =
        ["s3", "master", "volume", "filer"].map(|part| [format!("{part}.port"), format!("{part}.port.grpc")]);
    let listeners: Vec<_> =
        names.as_flattened().iter().map(|name| (name, TcpListener::bind("127.0.0.1:0").unwrap())).collect();
    let ports: Vec<_> =
        listeners.into_iter().map(|(name, listener)| (name, listener.local_addr().unwrap().port())).collect();
    command.args(ports.iter().map(|(name, port)| format!("-{name}={port}")));
    (Helper(command.current_dir(cluster.path("weed")).stderr(Stdio::null()).spawn().unwrap()), ports[0].1)
}

#[test]
#[ignore = "needs SeaweedFS's `weed` on the PATH; .ci/run runs it"]
fn tables_and_backups_go_through_s3() {
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    let ((_server, port), session) = (start_seaweed(&cluster), cluster.connect());
    let config = |name: &str, secret: &str| {
        fs::write(
            cluster.path(name),
            format!("[default]\naccessid = \"key\"\nsecret = \"{secret}\"\nencryption = false\n"),
        )
        .unwrap();
        cluster.path(name).display().to_string()
    };
    let (right, wrong) = (config("right.conf", "secret"), config("wrong.conf", "guess"));
    let define = |kind: &str, key: &str, config: &str, format: &str| {
        let location = format!("s3://127.0.0.1:{port}/lake/{key} config={config}");
        session.query(&format!("DROP EXTERNAL TABLE IF EXISTS e; CREATE {kind} EXTERNAL TABLE e (LIKE t) LOCATION ('{location}') FORMAT '{format}'"));
    };
    session.query(
        "CREATE TABLE t AS SELECT a, md5(a::text) AS b FROM generate_series(1, 5000) a DISTRIBUTED BY (a)",
    );
    define("WRITABLE", "first/", &right, "CSV");
    eventually("the server is up", || session.try_query("INSERT INTO e VALUES (0, '')").is_ok());

    for format in ["CSV", "PARQUET"] {
        define("WRITABLE", &format!("a b+é/{format}/"), &right, format);
        session.query("INSERT INTO e SELECT * FROM t");
        for key in [format!("a b+é/{format}"), format!("*/{format}/*")] {
            define("READABLE", &key, &right, format);
            assert_eq!(
                session.query("SELECT count(*), sum(a) FROM e JOIN t USING (a, b)"),
                "5000 12502500",
                "{key}"
            );
        }
    }
    define("READABLE", "first/", &wrong, "CSV");
    assert_eq!(session.fails("SELECT * FROM e", "58030").detail(), Some("SignatureDoesNotMatch"));

    let place = format!("s3://127.0.0.1:{port}/lake/backups config={right}");
    cluster.ok(&["backup", &place]);
    session.query("DROP TABLE t");
    cluster.ok(&["restore", &place, "--overwrite"]);
    assert_eq!(session.query("SELECT count(*) FROM t"), "5000");
}
