//! The client's side of the protocol, byte by byte.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use tokio_postgres::Config;

/// A client that sends what it is told to.
pub struct Raw {
    pub socket: TcpStream,
    pub cancel_key: Vec<u8>,
}

impl Raw {
    pub fn open(config: &Config) -> Raw {
        let socket = TcpStream::connect(("127.0.0.1", config.get_ports()[0])).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        Raw { socket, cancel_key: vec![] }
    }

    pub fn log_in(config: &Config) -> Raw {
        let mut raw = Raw::open(config);
        let names =
            format!("user\0{}\0database\0{}\0\0", config.get_user().unwrap(), config.get_dbname().unwrap());
        raw.send(b"", &[b"\0\x03\0\0", names.as_bytes()].concat());
        raw.read();
        let mut scram = ScramSha256::new(config.get_password().unwrap(), ChannelBinding::unsupported());
        raw.send(
            b"p",
            &[b"SCRAM-SHA-256\0", &(scram.message().len() as u32).to_be_bytes()[..], scram.message()]
                .concat(),
        );
        scram.update(&raw.read().unwrap().1[4..]).unwrap();
        raw.send(b"p", scram.message());
        scram.finish(&raw.read().unwrap().1[4..]).unwrap();
        raw.cancel_key = std::iter::from_fn(|| raw.read()).find(|(tag, _)| *tag == b'K').unwrap().1;
        raw.until(b'Z');
        raw
    }

    pub fn send(&mut self, tag: &[u8], body: &[u8]) {
        self.socket.write_all(&[tag, &(body.len() as u32 + 4).to_be_bytes(), body].concat()).unwrap();
    }

    /// `None` once the server has hung up.
    pub fn read(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut header = [0; 5];
        self.socket.read_exact(&mut header).ok()?;
        let mut body = vec![0; u32::from_be_bytes(header[1..].try_into().unwrap()) as usize - 4];
        self.socket.read_exact(&mut body).ok()?;
        Some((header[0], body))
    }

    /// The tags of the messages up to this one or the end, with each error's SQLSTATE and each `Z`'s status.
    pub fn until(&mut self, last: u8) -> String {
        let mut seen = String::new();
        while let Some((tag, body)) = self.read() {
            seen.push(tag.into());
            let state = body
                .split(|&byte| byte == 0)
                .find_map(|field| field.strip_prefix(b"C"))
                .filter(|_| tag == b'E');
            seen.extend(
                state.or((tag == b'Z').then_some(&body)).map(|detail| format!("({})", detail.escape_ascii())),
            );
            if tag == last {
                break;
            }
        }
        seen
    }

    pub fn query(&mut self, sql: &[u8], last: u8) -> String {
        self.send(b"Q", &[sql, b"\0"].concat());
        self.until(last)
    }

    /// Parses and binds the unnamed statement and portal.
    pub fn bind(&mut self, sql: &str) {
        self.send(b"P", format!("\0{sql}\0\0\0").as_bytes());
        self.send(b"B", &[0; 8]);
    }

    pub fn execute(&mut self, max_rows: i32) {
        self.send(b"E", &[&[0][..], &max_rows.to_be_bytes()].concat());
    }

    pub fn sync(&mut self) -> String {
        self.send(b"S", b"");
        self.until(b'Z')
    }
}
