//! What the server sends.

use bytes::BufMut;
use damson_types::{Error, Type};

use super::frontend::{Format, Formats};

/// The error of a prepared statement whose columns have changed, and PostgreSQL's routine that raises it.
/// Drivers know it by the routine, and prepare the statement again.
pub const STALE_STATEMENT: &str = "cached plan must not change result type";
const STALE_STATEMENT_ROUTINE: &str = "RevalidateCachedQuery";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Debug,
    Log,
    Notice,
    Warning,
    Error,
    Fatal,
    /// Always sent, whatever `client_min_messages` says.
    Info,
}

/// The messages that have no body.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Signal {
    ParseComplete = b'1',
    BindComplete = b'2',
    CloseComplete = b'3',
    NoData = b'n',
    PortalSuspended = b's',
    EmptyQuery = b'I',
    CopyDone = b'c',
}

#[derive(Clone, Copy)]
pub enum Authentication {
    Ok = 0,
    Sasl = 10,
    SaslContinue = 11,
    SaslFinal = 12,
}

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum CopyDirection {
    In = b'G',
    Out = b'H',
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum TransactionStatus {
    Idle = b'I',
    InBlock = b'T',
    Failed = b'E',
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Severity::Debug => "DEBUG",
            Severity::Log => "LOG",
            Severity::Notice => "NOTICE",
            Severity::Warning => "WARNING",
            Severity::Error => "ERROR",
            Severity::Fatal => "FATAL",
            Severity::Info => "INFO",
        }
    }
}

/// Appends a message with the body that `body` appends.
#[inline]
pub fn message<T>(out: &mut Vec<u8>, tag: u8, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len() + 1;
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    let result = body(out);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_be_bytes());
    result
}

/// A zero byte would end the field early and put the client out of step.
fn text(out: &mut Vec<u8>, text: &str) {
    text.split('\0').for_each(|part| out.put_slice(part.as_bytes()));
    out.push(0);
}

pub fn signal(out: &mut Vec<u8>, signal: Signal) {
    message(out, signal as u8, |_| {});
}

pub fn authentication(out: &mut Vec<u8>, step: Authentication, data: &[u8]) {
    message(out, b'R', |out| {
        out.put_u32(step as u32);
        out.put_slice(data);
    });
}

pub fn negotiate_version(out: &mut Vec<u8>, unknown_options: &[&str]) {
    message(out, b'v', |out| {
        out.put_u32(3 << 16);
        out.put_u32(unknown_options.len() as u32);
        unknown_options.iter().for_each(|option| text(out, option));
    });
}

pub fn cancel_key(out: &mut Vec<u8>, pid: i32, secret: i32) {
    message(out, b'K', |out| [pid, secret].into_iter().for_each(|number| out.put_i32(number)));
}

pub fn parameter_status(out: &mut Vec<u8>, name: &str, value: &str) {
    message(out, b'S', |out| [name, value].into_iter().for_each(|part| text(out, part)));
}

pub fn ready(out: &mut Vec<u8>, status: TransactionStatus) {
    message(out, b'Z', |out| out.push(status as u8));
}

pub fn command_complete(out: &mut Vec<u8>, tag: &str) {
    message(out, b'C', |out| text(out, tag));
}

/// An error or a notice.
pub fn report(out: &mut Vec<u8>, severity: Severity, error: &Error) {
    let position = error.position.map(|position| position.to_string());
    let fields = [
        (b'S', Some(severity.name())),
        (b'V', Some(severity.name())),
        (b'C', Some(error.state.as_str())),
        (b'M', Some(error.message.as_str())),
        (b'D', error.detail.as_deref()),
        (b'H', error.hint.as_deref()),
        (b'P', position.as_deref()),
        (b'W', error.context.as_deref()),
        (b'R', (error.message == STALE_STATEMENT).then_some(STALE_STATEMENT_ROUTINE)),
    ];
    let tag = if matches!(severity, Severity::Error | Severity::Fatal) { b'E' } else { b'N' };
    message(out, tag, |out| {
        for (code, value) in fields.into_iter().filter_map(|(code, value)| Some((code, value?))) {
            out.push(code);
            text(out, value);
        }
        out.push(0);
    });
}

pub fn parameter_description(out: &mut Vec<u8>, types: &[Type]) {
    message(out, b't', |out| {
        out.put_u16(types.len() as u16);
        types.iter().for_each(|ty| out.put_u32(ty.oid()));
    });
}

pub fn row_description(out: &mut Vec<u8>, columns: &[damson_sql::ResultColumn], formats: &Formats) {
    message(out, b'T', |out| {
        out.put_u16(columns.len() as u16);
        for (place, column) in columns.iter().enumerate() {
            let (table, number) = column.origin.unwrap_or_default();
            text(out, &column.name);
            out.put_u32(table.0);
            out.put_u16(number.0);
            out.put_u32(column.ty.oid());
            out.put_i16(column.ty.length());
            out.put_i32(column.ty.typmod());
            out.put_u16(formats.get(place) as u16);
        }
    });
}

pub fn copy_response(out: &mut Vec<u8>, direction: CopyDirection, format: Format, columns: usize) {
    message(out, direction as u8, |out| {
        out.push(format as u8);
        out.put_u16(columns as u16);
        (0..columns).for_each(|_| out.put_u16(format as u16));
    });
}

pub fn copy_data(out: &mut Vec<u8>, data: &[u8]) {
    message(out, b'd', |out| out.put_slice(data));
}
