//! Messages of the client protocol, damaged and out of order.

use std::io::Write;

use rand::RngExt;

use super::Fuzzer;
use crate::raw::Raw;

/// Each is a tag and a body.
const CONVERSATION: [&[u8]; 22] = [
    b"QBEGIN; DECLARE c CURSOR WITH HOLD FOR SELECT * FROM t; SAVEPOINT s\0",
    b"Ps\0SELECT n, $1::int, $2::text FROM t\0\0\x01\0\0\0\x17",
    b"DSs\0",
    b"Bp\0s\0\0\x02\0\x01\0\0\0\x02\0\0\0\x04\0\0\0\x07\xff\xff\xff\xff\0\x01\0\x01",
    b"DPp\0",
    b"Ep\0\0\0\0\x01",
    b"Ec\0\0\0\0\x01",
    b"H",
    b"QFETCH 1 FROM p\0",
    b"Ep\0\0\0\0\0",
    b"CPp\0",
    b"S",
    b"QROLLBACK TO s; COMMIT\0",
    b"P\0COPY t FROM STDIN\0\0\0",
    b"B\0\0\0\0\0\0\0\0",
    b"E\0\0\0\0\0",
    b"d7\n8",
    b"c",
    b"S",
    b"CSs\0",
    b"fno more\0",
    b"QDELETE FROM t WHERE n > 3 RETURNING n\0",
];

#[test]
fn a_confused_client_harms_only_itself() {
    let mut fuzzer = Fuzzer::start();
    fuzzer.session.query("CREATE TABLE t AS SELECT generate_series(1, 3) n");
    let config = fuzzer.cluster.url().parse().unwrap();
    for _ in 0..15 * fuzzer.rounds {
        let (mut raw, mut bytes) = (Raw::log_in(&config), Vec::new());
        for message in fuzzer.damage(&CONVERSATION.repeat(2), &CONVERSATION) {
            let is_damaged = fuzzer.random.random_bool(0.05);
            let body = if is_damaged { fuzzer.damage_bytes(&message[1..]) } else { message[1..].to_vec() };
            bytes.extend([&message[..1], &(body.len() as u32 + 4).to_be_bytes(), &body].concat());
        }
        // Whatever state it is in, this ends the session.
        raw.socket.write_all(&[&bytes[..], b"f\0\0\0\x05\0S\0\0\0\x04X\0\0\0\x04"].concat()).unwrap();
        let replies = raw.until(0);
        match replies.split_once("E(") {
            _ if replies.contains("E(XX") => fuzzer.note(&replies, &bytes.escape_ascii().to_string()),
            Some(_) => fuzzer.refused += 1,
            None => fuzzer.accepted += 1,
        }
        fuzzer.run("BEGIN; LOCK t; COMMIT").expect("its locks are free");
    }
    fuzzer.finish();
}
