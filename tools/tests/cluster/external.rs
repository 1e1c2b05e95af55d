//! External tables over files and `damson fileserver`, and the nightly job of the manual.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::harness::{Helper, Session, TestCluster};

struct FileServer {
    _process: Helper,
    /// Like `127.0.0.1:8080`.
    address: String,
}

impl FileServer {
    fn start(cluster: &TestCluster, directory: &str) -> FileServer {
        let mut command = Command::new(env!("CARGO_BIN_EXE_damson"));
        command.args(["fileserver", "--port", "0", "--directory"]).arg(cluster.path(directory));
        let (mut process, mut line) = (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        FileServer {
            _process: Helper(process),
            address: line.split_once("gpfdist://").unwrap().1.trim_end_matches(['/', '\n']).to_owned(),
        }
    }
}

fn define(session: &Session, location: &str, format: &str) {
    session.query(&format!("DROP EXTERNAL TABLE IF EXISTS e; CREATE EXTERNAL TABLE e (a int, b text) LOCATION ('{location}') FORMAT {format}"));
}

#[test]
fn written_files_read_back_from_every_kind_of_location() {
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    let (session, root) = (cluster.connect(), cluster.path("files"));
    fs::create_dir(&root).unwrap();
    let (server, root) = (FileServer::start(&cluster, "files"), root.display());
    session.query(
        "CREATE TABLE t AS SELECT a, 'x|,' || a AS b FROM generate_series(1, 1000) a DISTRIBUTED BY (a)",
    );
    for (name, format) in
        [("text", "'TEXT' (DELIMITER '|')"), ("csv", "'CSV' (HEADER)"), ("parquet", "'PARQUET'")]
    {
        session.query(&format!("CREATE WRITABLE EXTERNAL TABLE out_{name} (LIKE t) LOCATION ('file://{root}/{name}') FORMAT {format}"));
        assert_eq!(
            session.try_query(&format!("INSERT INTO out_{name} SELECT * FROM t")).unwrap().count,
            1000
        );
        for location in
            [format!("file://sdw2{root}/{name}"), format!("gpfdist://{}/{name}/*", server.address)]
        {
            define(&session, &location, format);
            assert_eq!(
                session.query("SELECT count(*), sum(e.a) FROM e JOIN t USING (a, b)"),
                "1000 500500",
                "{location}"
            );
            assert_eq!(session.query("SELECT b FROM e WHERE a = 7"), "x|,7", "{location}");
            assert_eq!(session.query("SELECT count(*) FROM e"), "1000", "{location}");
        }
    }
    cluster.ok(&["export", "t", "files/one.csv.gz"]);
    define(&session, &format!("http://{}/one.csv.gz", server.address), "'CSV' (HEADER)");
    assert_eq!(session.query("SELECT count(*), max(b) FROM e"), "1000 x|,999");
}

#[test]
fn what_cannot_or_may_not_be_read_is_an_error() {
    let cluster = TestCluster::start("--segments 2");
    let session = cluster.connect();
    fs::create_dir(cluster.path("files")).unwrap();
    for name in ["outside.csv", "files/.hidden.csv"] {
        fs::write(cluster.path(name), "1,x\n").unwrap();
    }
    fs::write(cluster.path("files/bad.csv"), "1,x\ny,z\n").unwrap();
    std::os::unix::fs::symlink("../outside.csv", cluster.path("files/link.csv")).unwrap();
    let server = FileServer::start(&cluster, "files");
    for (path, state) in [
        ("../outside.csv", "58030"),
        ("link.csv", "58030"),
        (".hidden.csv", "58030"),
        ("no*.csv", "58P01"),
        ("bad.csv", "22P02"),
    ] {
        define(&session, &format!("gpfdist://{}/{path}", server.address), "'CSV'");
        session.fails("SELECT * FROM e", state);
    }
    assert!(
        session.fails("SELECT * FROM e", "22P02").where_().unwrap().contains("bad.csv, line 2, column a")
    );
    drop(server);
    session.fails("SELECT * FROM e", "58030");

    session.fails("CREATE EXTERNAL WEB TABLE w (a int) EXECUTE 'true' FORMAT 'TEXT'", "0A000");
    session.query("CREATE ROLE guest; GRANT CREATE ON SCHEMA public TO guest; SET ROLE guest");
    let location = cluster.path("outside.csv");
    session.fails(
        &format!("CREATE EXTERNAL TABLE g (a text) LOCATION ('file://{}') FORMAT 'TEXT'", location.display()),
        "42501",
    );
}

#[test]
fn the_nightly_job_of_the_manual_runs() {
    let cluster = TestCluster::start("--hosts 2 --segments 3");
    fs::create_dir_all(cluster.path("files/sales")).unwrap();
    let rows: String = (0..3000).map(|id| format!("{id},2024-03-02,{},1.50\n", id % 7)).collect();
    fs::write(cluster.path("files/sales/a.csv"), format!("id,day,store,amount\n{rows}")).unwrap();
    fs::write(
        cluster.path("files/sales/b.csv"),
        "id,day,store,amount\n1,2024-03-02,1,1.50\n2,someday,1,1\n9,2024-03-03,1,1\n",
    )
    .unwrap();
    let server = FileServer::start(&cluster, "files");
    let manual = include_str!("../../../docs/from-greenplum.md").split_once("## A nightly job").unwrap().1;
    let job = manual
        .split_once("```sql\n")
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0
        .replace("etl1:8080", &server.address);
    let ran = cluster.run(&["sql", "-tA"], job.as_bytes());
    assert!(ran.is_ok && ran.stderr.contains("loaded 3000 rows for 2024-03-02"), "{ran:?}");
    let lines: Vec<&str> = ran.stdout.lines().collect();
    assert_eq!(lines, ["3000", "/sales/b.csv|3|2,someday,1,1", "sales_1_prt_2|t"]);
    assert_eq!(
        cluster.connect().query("SELECT count(*), sum(amount), min(day) FROM sales"),
        "3000 4500.00 2024-03-02"
    );
}
