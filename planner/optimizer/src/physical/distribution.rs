//! Where the rows of a plan are.

use damson_types::ids::ColumnId;

/// A longer key is treated as no known placement.
pub const MAX_KEY_COLUMNS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Distribution {
    /// Any process can compute all the rows, and each would get the same.
    Anywhere,
    /// Each segment has all the rows. So the plan may also run on just one.
    Replicated,
    Single(Site),
    /// Each row is on the segment that its key hashes to, NULL or not.
    Hashed(HashKey),
    /// Each row is on one segment, which may be any.
    Scattered,
}

/// The one process that has all the rows. Some sites leave the choice open until the plan is sliced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// The master or any segment.
    Free,
    AnySegment,
    Master,
    /// Segment 0, which changes a replicated table before the others do.
    Leader,
    /// The segment that holds one of the planner's fixed keys.
    Holder(u32),
    /// Where the enclosing recursion runs. Rows cannot move from there until it ends.
    Loop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HashKey {
    pub map_version: u32,
    length: u8,
    columns: [ColumnId; MAX_KEY_COLUMNS],
}

impl HashKey {
    /// `None` if there are no columns or too many, or if one is `None`.
    pub fn new(map_version: u32, columns: impl IntoIterator<Item = Option<ColumnId>>) -> Option<HashKey> {
        let mut key = HashKey { map_version, length: 0, columns: Default::default() };
        for column in columns {
            *key.columns.get_mut(usize::from(key.length))? = column?;
            key.length += 1;
        }
        (key.length > 0).then_some(key)
    }

    pub fn columns(&self) -> &[ColumnId] {
        &self.columns[..self.length.into()]
    }

    pub fn map(&self, rename: impl FnMut(ColumnId) -> Option<ColumnId>) -> Option<HashKey> {
        HashKey::new(self.map_version, self.columns().iter().copied().map(rename))
    }
}

impl Site {
    /// A site that is both, if there is one.
    pub fn meet(self, other: Site) -> Option<Site> {
        match (self, other) {
            (Site::Free, site) | (site, Site::Free) => Some(site),
            _ if self == other => Some(self),
            (Site::Master, _) | (_, Site::Master) => None,
            (Site::AnySegment, site) | (site, Site::AnySegment) => Some(site),
            _ => None,
        }
    }
}

impl Distribution {
    pub fn hashed(key: Option<HashKey>) -> Distribution {
        key.map_or(Distribution::Scattered, Distribution::Hashed)
    }

    /// Whether each segment has a share of the rows.
    pub fn is_divided(self) -> bool {
        matches!(self, Distribution::Hashed(_) | Distribution::Scattered)
    }

    pub fn is_everywhere(self) -> bool {
        matches!(self, Distribution::Anywhere | Distribution::Replicated)
    }

    /// A process that has all the rows without a motion.
    pub fn site(self) -> Option<Site> {
        match self {
            Distribution::Anywhere => Some(Site::Free),
            Distribution::Replicated => Some(Site::AnySegment),
            Distribution::Single(site) => Some(site),
            Distribution::Hashed(_) | Distribution::Scattered => None,
        }
    }

    /// The same plan, run once. Whatever might differ between copies needs this.
    pub fn once(self) -> Distribution {
        self.site().map_or(self, Distribution::Single)
    }

    /// The same plan, kept off the master if there is a choice.
    pub fn on_segments(self) -> Distribution {
        match self {
            Distribution::Anywhere => Distribution::Replicated,
            Distribution::Single(Site::Free) => Distribution::Single(Site::AnySegment),
            other => other,
        }
    }

    /// Where both plans have all their rows without a motion.
    pub fn meet(self, other: Distribution) -> Option<Distribution> {
        match (self, other) {
            (Distribution::Anywhere, Distribution::Anywhere) => Some(self),
            _ if self.is_everywhere() && other.is_everywhere() => Some(Distribution::Replicated),
            _ => self.site()?.meet(other.site()?).map(Distribution::Single),
        }
    }

    pub fn can_move(self) -> bool {
        self != Distribution::Single(Site::Loop)
    }

    pub fn map_key(self, rename: impl FnMut(ColumnId) -> Option<ColumnId>) -> Distribution {
        if let Distribution::Hashed(key) = self { Distribution::hashed(key.map(rename)) } else { self }
    }
}

/// Columns that hash alike in every row, as a union-find structure.
#[derive(Default)]
pub struct Equivalence(Vec<ColumnId>);

impl Equivalence {
    pub fn find(&self, mut id: ColumnId) -> ColumnId {
        while let Some(&parent) = self.0.get(id.0 as usize).filter(|parent| **parent != id) {
            id = parent;
        }
        id
    }

    pub fn same(&self, a: ColumnId, b: ColumnId) -> bool {
        self.find(a) == self.find(b)
    }

    pub fn join(&mut self, new: ColumnId, old: ColumnId) {
        let (new, old) = (self.find(new), self.find(old));
        let known = self.0.len() as u32;
        self.0.extend((known..=new.0).map(ColumnId));
        self.0[new.0 as usize] = old;
    }
}
