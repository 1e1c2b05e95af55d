use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::{fs, thread};

use super::*;

/// A location on a server that gives these answers in turn, and the heads of the requests that it gets.
fn scripted(key: &str, answers: Vec<String>) -> (Location, Receiver<String>) {
    let (listener, (asked, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let mut config = tempfile::NamedTempFile::new().unwrap();
    write!(config, "\u{feff}[default]\r\naccessid = 'id'\r\nsecret = s\r\ntoken = t+1\r\nencryption = false")
        .unwrap();
    let location =
        format!("s3://{}/lake/{key} config={}", listener.local_addr().unwrap(), config.path().display());
    thread::spawn(move || {
        for (answer, socket) in answers.into_iter().zip(listener.incoming()) {
            let mut socket = socket.unwrap();
            let lines = BufReader::new(&socket).lines().map(Result::unwrap);
            asked.send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")).ok();
            socket.write_all(answer.as_bytes()).unwrap();
        }
    });
    (Location::parse(&location).unwrap(), requests)
}

/// It promises `length` bytes.
fn answer(status: u16, header: &str, length: usize, body: &str) -> String {
    format!("HTTP/1.1 {status} -\r\nConnection: close\r\n{header}\r\nContent-Length: {length}\r\n\r\n{body}")
}

fn page(keys: &[&str], token: &str) -> String {
    let objects: String = keys.iter().map(|key| format!("<Contents><Key>{key}</Key></Contents>")).collect();
    let body = format!(
        "<ListBucketResult xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">{objects}\
         <EncodingType>url</EncodingType><NextContinuationToken>{token}</NextContinuationToken></ListBucketResult>"
    );
    answer(200, "Server: test", body.len(), &body)
}

fn listed(location: &Location) -> Vec<String> {
    location.store.list(&location.path).unwrap().into_iter().map(|entry| entry.path).collect()
}

#[test]
fn a_listing_has_all_pages_and_no_drafts() {
    let first = page(&["a+b/y%3D1/z%2B", "a+b/y%3D1/", "a+b/y%3D1/x_%24folder%24"], "more");
    let second = page(&["a+b/y%3D1/_temporary/0/z", "a+b/y%3D1/_m%3D2/z", "a+b/y%3D1/.z.crc"], "");
    let (location, requests) = scripted("a b/y=1/", vec![first, second]);
    assert_eq!(listed(&location), ["a b/y=1/_m=2/z", "a b/y=1/z+"]);
    let last = requests.iter().last().unwrap();
    assert!(
        last.contains("continuation-token=more") && last.contains("X-Amz-Security-Token=t%2B1"),
        "{last}"
    );
}

#[test]
fn a_directory_has_no_drafts() {
    let directory = tempfile::tempdir().unwrap();
    let location = Location::parse(&format!("{}/./_sales/", directory.path().display())).unwrap();
    for name in ["_temporary/0/a", "_delta_log/0.json", "_SUCCESS", "day=1/a"] {
        location.store.put(&location.child(name), b"1").unwrap();
    }
    let found: Vec<_> = listed(&location).iter().map(|path| fs::canonicalize(path).unwrap()).collect();
    assert_eq!(found, [fs::canonicalize(location.child("day=1/a")).unwrap()]);
}

#[test]
fn a_broken_download_goes_on_unless_the_object_has_changed() {
    let read = |version| {
        let answers = vec![
            answer(503, "Server: test", 0, ""),
            answer(200, "ETag: 1", 5, "ab"),
            answer(206, "ETag: 1", 1, "c"),
            answer(206, version, 2, "de"),
        ];
        let ((location, requests), mut text) = (scripted("k", answers), String::new());
        let outcome = location.store.open("k", None).unwrap().read_to_string(&mut text);
        assert!(requests.iter().last().unwrap().contains("bytes=3-4"));
        outcome.map_or_else(|error| error.to_string(), |_| text)
    };
    assert_eq!(read("ETag: 1"), "abcde");
    assert_eq!(read("ETag: 2"), "the file changed while it was being read");
}

#[test]
fn the_parts_of_an_object_are_of_one_version() {
    let (location, _) =
        scripted("k", ["ETag: 1", "ETag: 1", "ETag: 2"].map(|tag| answer(206, tag, 1, "a")).into());
    let outcomes = [0, 1, 2]
        .map(|start| location.store.read("k", Some(start..start + 1)).map_err(|error| error.message.clone()));
    let changed = "s3://lake/k: the file changed while it was being read";
    assert_eq!(outcomes, [Ok(vec![b'a']), Ok(vec![b'a']), Err(changed.to_owned())]);
}

#[test]
fn a_redirected_write_fails_at_once_and_names_the_region() {
    let moved = answer(301, "Location: /lake/other\r\nx-amz-bucket-region: eu-west-1", 0, "");
    let (location, requests) = scripted("k", vec![moved, answer(200, "Server: test", 0, "")]);
    let error = location.store.put("k", b"").unwrap_err();
    assert!(error.hint.as_ref().unwrap().contains("region=eu-west-1"));
    assert_eq!(requests.try_iter().count(), 1);
    // The server ends with its last answer.
    location.store.put("k", b"").unwrap();
}

#[test]
fn an_endpoint_of_amazon_names_its_region() {
    for (server, region) in [
        ("s3-us-west-2.amazonaws.com", Some("us-west-2")),
        ("s3.dualstack.eu-central-1.amazonaws.com:443", Some("eu-central-1")),
        ("s3.cn-north-1.amazonaws.com.cn", Some("cn-north-1")),
        ("s3-external-1.amazonaws.com", None),
        ("s3.amazonaws.com", None),
        ("a-b-c.example", None),
    ] {
        assert_eq!(s3::region_of(server), region);
    }
}

#[test]
fn a_setting_that_would_protect_the_data_is_not_ignored() {
    let state = |setting: &str| {
        let mut config = tempfile::NamedTempFile::new().unwrap();
        write!(config, "[default]\naccessid = id\nsecret = s\n{setting}").unwrap();
        Location::parse(&format!("s3://127.0.0.1/lake/key config={}", config.path().display()))
            .err()
            .map(|error| error.state)
    };
    let refused = Some(damson_types::SqlState::FEATURE_NOT_SUPPORTED);
    assert_eq!(["server_side_encryption = sse-s3", "proxy = 'http://127.0.0.1:1'"].map(state), [refused; 2]);
    assert_eq!(["server_side_encryption = none", "proxy = ''", "threadnum = 4"].map(state), [None; 3]);
}
