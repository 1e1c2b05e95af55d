//! Strings with few distinct values, as codes into a list of those.

use hashbrown::HashTable;

use super::Strings;

const MOST_ENTRIES: usize = 24_576;
/// Up to this many entries are worth having however few the rows: codes are cheaper to join and group by.
const FEW_ENTRIES: usize = 256;
/// The search is given up if nearly all of this many first rows differ.
const TRIAL_ROWS: usize = 2048;

pub struct Dictionary {
    pub codes: Vec<i64>,
    pub entries: Strings,
}

/// A string of up to this many bytes is compared as a few words.
const KEY_BYTES: usize = 32;
/// The short strings that were seen last, which spare most rows of a small dictionary the search.
const RECENT_SLOTS: usize = 256;

struct Entry {
    head: u128,
    length: u32,
    code: u32,
}

/// A short string, padded with zeros, and its length.
#[derive(Clone, Copy)]
struct Key([u64; KEY_BYTES / 8], usize);

impl Key {
    const NONE: Key = Key([0; KEY_BYTES / 8], usize::MAX);

    /// Reads past the string's end and masks, so that its length costs no branch.
    #[inline(always)]
    fn of(bytes: &[u8], start: usize, end: usize) -> Option<Key> {
        const MASKS: [[u8; KEY_BYTES]; 2] = [[0xff; KEY_BYTES], [0; KEY_BYTES]];
        let window: &[u8; KEY_BYTES] = bytes[start..].first_chunk()?;
        let mask: &[u8; KEY_BYTES] =
            MASKS.as_flattened()[KEY_BYTES.checked_sub(end - start)?..].first_chunk()?;
        let word = |bytes: &[u8], at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        Some(Key(std::array::from_fn(|at| word(window, at) & word(mask, at)), end - start))
    }

    #[inline(always)]
    fn slot(&self) -> usize {
        let folded = self.0.iter().fold(0u64, |folded, word| folded.rotate_left(7) ^ word);
        (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize % RECENT_SLOTS
    }

    #[inline(always)]
    fn is(&self, other: &Key) -> bool {
        self.0
            .iter()
            .zip(&other.0)
            .fold((self.1 ^ other.1) as u64, |differences, (a, b)| differences | (a ^ b))
            == 0
    }
}

impl Dictionary {
    pub fn of(strings: &Strings) -> Option<Dictionary> {
        let most = (strings.len() / 2).clamp(FEW_ENTRIES, MOST_ENTRIES);
        let (mut codes, mut entries) = (vec![0; strings.len()], Strings::default());
        let mut known = HashTable::<Entry>::with_capacity(strings.len().min(FEW_ENTRIES));
        let (mut recent, mut start) = ([(Key::NONE, 0); RECENT_SLOTS], 0);
        for (row, (code, &end)) in codes.iter_mut().zip(&strings.ends).enumerate() {
            let (start, end) = (std::mem::replace(&mut start, end as usize), end as usize);
            let key =
                (entries.len() < RECENT_SLOTS / 2).then(|| Key::of(&strings.bytes, start, end)).flatten();
            if let Some(key) = &key
                && let (seen, its_code) = &recent[key.slot()]
                && seen.is(key)
            {
                *code = *its_code;
                continue;
            }
            *code = find_or_add(strings, row, &mut known, &mut entries).into();
            if entries.len() > most || (entries.len() > TRIAL_ROWS && row < TRIAL_ROWS + TRIAL_ROWS / 32) {
                return None;
            }
            key.inspect(|key| recent[key.slot()] = (*key, *code));
        }
        Some(Dictionary { codes, entries })
    }

    pub fn expand(&self) -> Strings {
        self.entries.take(self.codes.iter().map(|&code| code as usize))
    }
}

fn find_or_add(strings: &Strings, row: usize, known: &mut HashTable<Entry>, entries: &mut Strings) -> u32 {
    let (string, head, hash) = (strings.get(row), strings.head(row), strings.hash(row));
    let length = string.len() as u32;
    let same = |entry: &Entry| {
        entry.head == head
            && entry.length == length
            && (length <= 16 || entries.get(entry.code as usize) == string)
    };
    if let Some(entry) = known.find(hash, same) {
        return entry.code;
    }
    let code = entries.len() as u32;
    entries.push(string);
    known.insert_unique(hash, Entry { head, length, code }, |entry| entries.hash(entry.code as usize));
    code
}
