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

struct Entry {
    head: u128,
    length: u32,
    code: u32,
}

impl Dictionary {
    pub fn of(strings: &Strings) -> Option<Dictionary> {
        let most = (strings.len() / 2).clamp(FEW_ENTRIES, MOST_ENTRIES);
        let (mut codes, mut entries) = (Vec::with_capacity(strings.len()), Strings::default());
        let mut known = HashTable::<Entry>::with_capacity(strings.len().min(FEW_ENTRIES));
        for row in 0..strings.len() {
            let (string, head, hash) = (strings.get(row), strings.head(row), strings.hash(row));
            let length = string.len() as u32;
            let same = |entry: &Entry| {
                entry.head == head
                    && entry.length == length
                    && (length <= 16 || entries.get(entry.code as usize) == string)
            };
            if let Some(entry) = known.find(hash, same) {
                codes.push(entry.code.into());
                continue;
            }
            if entries.len() == most || (entries.len() == TRIAL_ROWS && row < TRIAL_ROWS + TRIAL_ROWS / 32) {
                return None;
            }
            let code = entries.len() as u32;
            entries.push(string);
            known
                .insert_unique(hash, Entry { head, length, code }, |entry| entries.hash(entry.code as usize));
            codes.push(code.into());
        }
        Some(Dictionary { codes, entries })
    }

    pub fn expand(&self) -> Strings {
        self.entries.take(self.codes.iter().map(|&code| code as usize))
    }
}
