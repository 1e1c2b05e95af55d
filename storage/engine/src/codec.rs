//! The numbers and byte strings of which every structure on disk is made.

use damson_types::{Error, Result, SqlState};

/// The format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 1;

const _: () = assert!(cfg!(target_endian = "little"), "packed integers are stored as they lie in memory");

pub fn corrupt(what: impl Into<String>) -> Error {
    Error::new(SqlState::DATA_CORRUPTED, what)
}

pub fn check_version(version: u64, file: &str) -> Result<()> {
    if version <= FORMAT_VERSION.into() {
        return Ok(());
    }
    let message = format!(
        "file \"{file}\" has format version {version}, but this release reads up to {FORMAT_VERSION}"
    );
    Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        .hint("Run the release of Damson that wrote it, or a newer one."))
}

pub trait Put {
    /// LEB128.
    fn number(&mut self, number: u64);
    /// Zigzag, then LEB128.
    fn signed(&mut self, number: i64);
    fn count(&mut self, count: usize);
    /// The length, then the bytes.
    fn string(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    fn number(&mut self, mut number: u64) {
        while number >= 0x80 {
            self.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.push(number as u8);
    }

    fn signed(&mut self, number: i64) {
        self.number(((number << 1) ^ (number >> 63)) as u64);
    }

    fn count(&mut self, count: usize) {
        self.number(count as u64);
    }

    fn string(&mut self, bytes: &[u8]) {
        self.count(bytes.len());
        self.extend_from_slice(bytes);
    }
}

/// Reads what `Put` wrote.
pub struct Input<'a>(pub &'a [u8]);

pub fn malformed() -> Error {
    corrupt("stored data is malformed")
}

impl<'a> Input<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn number(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    /// A number that must fit `T`.
    pub fn small<T: TryFrom<u64>>(&mut self) -> Result<T> {
        T::try_from(self.number()?).map_err(|_| malformed())
    }

    pub fn signed(&mut self) -> Result<i64> {
        let number = self.number()?;
        Ok((number >> 1) as i64 ^ -((number & 1) as i64))
    }

    pub fn count(&mut self, most: usize) -> Result<usize> {
        Some(self.small()?).filter(|count| *count <= most).ok_or_else(malformed)
    }

    pub fn string(&mut self) -> Result<&'a [u8]> {
        let length = self.small()?;
        self.take(length)
    }

    /// A count, then that many items of at least a byte each.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.count(self.0.len())?).map(|_| item(self)).collect()
    }
}
