//! Character encodings other than UTF-8, by PostgreSQL's names.

use damson_types::{Error, Result, SqlState};
use encoding_rs::DecoderResult;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Utf8,
    /// The web's encodings have Windows-1252 in its place, which differs from 0x80 to 0x9f.
    Latin1,
    Other(&'static encoding_rs::Encoding),
}

impl Encoding {
    pub fn named(name: &str) -> Result<Encoding> {
        let plain: String =
            name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
        let label = match plain.as_str() {
            "utf8" | "unicode" | "sqlascii" => return Ok(Encoding::Utf8),
            "latin1" | "iso88591" => return Ok(Encoding::Latin1),
            "latin7" => "iso885913",
            "latin8" => "iso885914",
            "latin9" => "iso885915",
            "latin10" => "iso-8859-16",
            "win866" => "cp866",
            "koi8r" => "koi8-r",
            "koi8u" => "koi8-u",
            "eucjp" => "euc-jp",
            "euckr" | "uhc" => "euc-kr",
            "euccn" => "gb2312",
            "shiftjis" => "sjis",
            "utf16" | "utf16le" => "utf-16le",
            "utf16be" => "utf-16be",
            other => match other.strip_prefix("windows").or(other.strip_prefix("win")) {
                Some(page) => &format!("windows-{page}"),
                None => other,
            },
        };
        let unknown = || {
            Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("\"{name}\" is not a valid encoding name"))
        };
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
            .map(Encoding::Other)
            .ok_or_else(unknown)
    }

    pub(crate) fn of(name: &Option<String>) -> Result<Encoding> {
        name.as_deref().map_or(Ok(Encoding::Utf8), Encoding::named)
    }

    /// Rewrites `out[start..]` from UTF-8.
    pub(crate) fn encode_from(self, start: usize, out: &mut Vec<u8>) -> Result<()> {
        if self == Encoding::Utf8 {
            return Ok(());
        }
        let utf8 = out.split_off(start);
        let text = damson_types::text::utf8(&utf8)?;
        let encoded = match self {
            Encoding::Other(encoding) => match encoding.encode(text) {
                (bytes, used, false) if used == encoding => Some(bytes.into_owned()),
                _ => None,
            },
            _ => text.chars().map(|letter| u8::try_from(letter).ok()).collect(),
        };
        let message = "a character has no equivalent in the requested encoding";
        out.extend(encoded.ok_or_else(|| Error::new(SqlState::UNTRANSLATABLE_CHARACTER, message))?);
        Ok(())
    }
}

/// Turns a stream into UTF-8, wherever it is cut.
pub struct Decoder {
    encoding: Encoding,
    state: Option<encoding_rs::Decoder>,
}

impl Decoder {
    pub fn new(encoding: Encoding) -> Decoder {
        let state = match encoding {
            Encoding::Other(encoding) => Some(encoding.new_decoder_without_bom_handling()),
            Encoding::Utf8 | Encoding::Latin1 => None,
        };
        Decoder { encoding, state }
    }

    /// Appends to `out`, up to the first fault. UTF-8 is passed on unchecked.
    pub fn decode(&mut self, bytes: &[u8], is_last: bool, out: &mut Vec<u8>) -> Result<()> {
        let Some(state) = &mut self.state else {
            match self.encoding {
                Encoding::Latin1 => out.extend_from_slice(encoding_rs::mem::decode_latin1(bytes).as_bytes()),
                _ => out.extend_from_slice(bytes),
            }
            return Ok(());
        };
        let start = out.len();
        let room = state.max_utf8_buffer_length_without_replacement(bytes.len());
        out.resize(start + room.expect("a message is far smaller than memory"), 0);
        let (result, _, written) =
            state.decode_to_utf8_without_replacement(bytes, &mut out[start..], is_last);
        out.truncate(start + written);
        if result != DecoderResult::InputEmpty {
            let message = format!("invalid byte sequence for encoding \"{}\"", state.encoding().name());
            return Err(Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message));
        }
        Ok(())
    }
}
