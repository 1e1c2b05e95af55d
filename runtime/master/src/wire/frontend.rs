//! What a client sends. Messages borrow from their bodies, and text that is not UTF-8 is an error.

use damson_types::text::utf8;
use damson_types::{Error, Result, SqlState};

use super::violation;

const CANCEL_CODE: u32 = 80877102;
const TLS_CODE: u32 = 80877103;
const GSS_CODE: u32 = 80877104;

#[derive(Debug, PartialEq)]
pub enum Opening<'a> {
    Tls,
    Gss,
    Cancel { pid: i32, secret: i32 },
    Startup { minor_version: u16, parameters: Vec<(&'a str, &'a str)> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Text = 0,
    Binary = 1,
}

/// None for all text, one for all columns, or one each.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Formats(pub Vec<Format>);

#[derive(Debug, PartialEq)]
pub enum Named<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

#[derive(Debug, PartialEq)]
pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub parameter_formats: Formats,
    pub parameters: Vec<Option<&'a [u8]>>,
    pub result_formats: Formats,
}

#[derive(Debug, PartialEq)]
pub enum Request<'a> {
    Query(&'a str),
    Parse { name: &'a str, text: &'a str, type_oids: Vec<u32> },
    Bind(Bind<'a>),
    Describe(Named<'a>),
    Execute { portal: &'a str, max_rows: Option<usize> },
    Close(Named<'a>),
    Flush,
    Sync,
    CopyData(&'a [u8]),
    CopyDone,
    CopyFail(&'a str),
    Terminate,
}

impl Formats {
    pub fn get(&self, column: usize) -> Format {
        self.0.get(column).or(self.0.first()).copied().unwrap_or_default()
    }

    pub fn fits(&self, columns: usize) -> bool {
        self.0.len() <= 1 || self.0.len() == columns
    }
}

impl Opening<'_> {
    pub fn decode(body: &[u8]) -> Result<Opening<'_>> {
        let mut fields = Fields(body);
        match fields.int32()? as u32 {
            TLS_CODE => Ok(Opening::Tls),
            GSS_CODE => Ok(Opening::Gss),
            CANCEL_CODE => Ok(Opening::Cancel { pid: fields.int32()?, secret: fields.int32()? }),
            version if version >> 16 == 3 => {
                let mut parameters = vec![];
                while let name = fields.text()?
                    && !name.is_empty()
                {
                    parameters.push((name, fields.text()?));
                }
                Ok(Opening::Startup { minor_version: version as u16, parameters })
            }
            version => {
                Err(Error::unsupported(format!("frontend protocol {}.{}", version >> 16, version as u16)))
            }
        }
    }
}

impl Request<'_> {
    pub fn is_known(tag: u8) -> bool {
        b"QPBDECHSdcfXF".contains(&tag)
    }

    pub fn decode(tag: u8, body: &[u8]) -> Result<Request<'_>> {
        let mut fields = Fields(body);
        let request = match tag {
            b'Q' => Request::Query(fields.text()?),
            b'P' => Request::Parse {
                name: fields.text()?,
                text: fields.text()?,
                type_oids: fields.list(|fields| Ok(fields.int32()? as u32))?,
            },
            b'B' => Request::Bind(Bind {
                portal: fields.text()?,
                statement: fields.text()?,
                parameter_formats: Formats(fields.list(Fields::format)?),
                parameters: fields.list(Fields::value)?,
                result_formats: Formats(fields.list(Fields::format)?),
            }),
            b'D' => Request::Describe(fields.named()?),
            b'E' => Request::Execute {
                portal: fields.text()?,
                max_rows: usize::try_from(fields.int32()?).ok().filter(|&rows| rows > 0),
            },
            b'C' => Request::Close(fields.named()?),
            b'H' => Request::Flush,
            b'S' => Request::Sync,
            b'd' => Request::CopyData(fields.bytes(body.len())?),
            b'c' => Request::CopyDone,
            b'f' => Request::CopyFail(fields.text()?),
            b'X' => Request::Terminate,
            b'F' => return Err(Error::unsupported("the function call message")),
            _ => return Err(violation(format!("invalid frontend message type {tag}"))),
        };
        if fields.0.is_empty() { Ok(request) } else { Err(violation("invalid message format")) }
    }
}

/// The mechanism and its first message.
pub fn sasl_initial_response(body: &[u8]) -> Result<(&str, &[u8])> {
    let mut fields = Fields(body);
    Ok((fields.text()?, fields.value()?.unwrap_or_default()))
}

/// The part of a body that has not been read.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| violation("insufficient data left in message"))
    }

    fn int16(&mut self) -> Result<u16> {
        Ok(u16::from_be_bytes(self.bytes(2)?.try_into().expect("two bytes")))
    }

    fn int32(&mut self) -> Result<i32> {
        Ok(i32::from_be_bytes(self.bytes(4)?.try_into().expect("four bytes")))
    }

    fn text(&mut self) -> Result<&'a str> {
        let end = self
            .0
            .iter()
            .position(|&byte| byte == 0)
            .ok_or_else(|| violation("invalid string in message"))?;
        utf8(&self.bytes(end + 1)?[..end])
    }

    fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.int32()? {
            -1 => Ok(None),
            length => self.bytes(length as u32 as usize).map(Some),
        }
    }

    fn format(&mut self) -> Result<Format> {
        match self.int16()? {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            code => {
                Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("unsupported format code: {code}")))
            }
        }
    }

    fn named(&mut self) -> Result<Named<'a>> {
        match self.bytes(1)?[0] {
            b'S' => Ok(Named::Statement(self.text()?)),
            b'P' => Ok(Named::Portal(self.text()?)),
            other => Err(violation(format!("invalid message subtype {other}"))),
        }
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.int16()?).map(|_| item(self)).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    const BIND: &[u8] = b"p\0s\0\0\x01\0\x01\0\x02\0\0\0\x02hi\xff\xff\xff\xff\0\0";

    #[test]
    fn decodes_bind() {
        let bind = Bind {
            portal: "p",
            statement: "s",
            parameter_formats: Formats(vec![Format::Binary]),
            parameters: vec![Some(b"hi"), None],
            result_formats: Formats::default(),
        };
        assert_eq!(Request::decode(b'B', BIND), Ok(Request::Bind(bind)));
    }

    #[test]
    fn refuses_text_that_is_not_utf8() {
        let error = Request::decode(b'Q', b"select '\xe9'\0").unwrap_err();
        assert_eq!(error.state, SqlState::CHARACTER_NOT_IN_REPERTOIRE);
    }

    #[test]
    fn a_damaged_and_cut_message_is_never_read_past_its_end() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        for length in 0..BIND.len() {
            assert!(Request::decode(b'B', &BIND[..length]).is_err());
        }
        for _ in 0..10_000 {
            let mut body = BIND[..random.random_range(1..=BIND.len())].to_vec();
            let place = random.random_range(0..body.len());
            body[place] = random.random();
            let _ = (Opening::decode(&body), b"QPBDECf".map(|tag| Request::decode(tag, &body)));
        }
    }
}
