//! The one error type, which travels unchanged from a segment to the client.

use std::fmt;
use std::ops::{Deref, DerefMut};

use crate::Value;

use crate::SqlState;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Boxed, so that a `Result` in a hot loop stays small.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Error(Box<Fields>);

/// The fields of PostgreSQL's `ErrorResponse` that we fill.
#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Fields {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    pub context: Option<String>,
    /// The character of the statement at fault, counted from 1.
    pub position: Option<u32>,
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Error {
        let message = message.into();
        Error(Box::new(Fields { state, message, detail: None, hint: None, context: None, position: None }))
    }

    pub fn unsupported(feature: impl fmt::Display) -> Error {
        Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{feature} is not supported"))
    }

    /// A fault of ours, not of the input.
    pub fn internal(message: impl Into<String>) -> Error {
        Error::new(SqlState::INTERNAL_ERROR, message)
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Error {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Error {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn context(mut self, context: impl Into<String>) -> Error {
        self.0.context = Some(context.into());
        self
    }

    /// Its message, detail, hint and context as SQL values, for `from_texts`.
    pub fn texts(&self) -> [Value; 4] {
        let Fields { message, detail, hint, context, .. } = *self.0.clone();
        [Some(message), detail, hint, context].map(|text| text.map_or(Value::Null, Value::Text))
    }

    /// The later texts may be left out.
    pub fn from_texts(state: SqlState, texts: impl IntoIterator<Item = Value>) -> Error {
        let mut texts = texts.into_iter();
        let [message, detail, hint, context] = std::array::from_fn(|_| match texts.next() {
            Some(Value::Text(text)) => Some(text),
            _ => None,
        });
        let message = message.unwrap_or_else(|| "the statement failed".into());
        Error(Box::new(Fields { state, message, detail, hint, context, position: None }))
    }

    pub fn position(mut self, position: u32) -> Error {
        self.0.position = Some(position);
        self
    }
}

impl Deref for Error {
    type Target = Fields;

    fn deref(&self) -> &Fields {
        &self.0
    }
}

impl DerefMut for Error {
    fn deref_mut(&mut self) -> &mut Fields {
        &mut self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)?;
        [&self.detail, &self.hint].into_iter().flatten().try_for_each(|more| write!(f, ": {more}"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        use std::io::ErrorKind::{QuotaExceeded, StorageFull};
        let full = matches!(error.kind(), StorageFull | QuotaExceeded);
        Error::new(if full { SqlState::DISK_FULL } else { SqlState::IO_ERROR }, error.to_string())
    }
}

impl From<arrow_schema::ArrowError> for Error {
    fn from(error: arrow_schema::ArrowError) -> Error {
        Error::internal(error.to_string())
    }
}
