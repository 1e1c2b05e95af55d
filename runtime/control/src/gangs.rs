//! Who runs each slice in one execution of a plan, and so who is at each end of its motions.

use damson_plan::sliced::{Gang, Operator, Placement, Plan};
use damson_types::Result;
use damson_types::ids::{SegmentId, SliceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub enum Members {
    Master,
    /// The first so many segments.
    All(u16),
    One(SegmentId),
}

impl Members {
    /// In segment order. `None` is the master.
    pub fn iter(self) -> impl ExactSizeIterator<Item = Option<SegmentId>> {
        let numbers = match self {
            Members::Master => 0..1,
            Members::All(count) => 0..count,
            Members::One(segment) => segment.0..segment.0 + 1,
        };
        numbers.map(move |number| (self != Members::Master).then_some(SegmentId(number)))
    }

    pub fn contains(self, member: Option<SegmentId>) -> bool {
        match (self, member) {
            (Members::Master, None) => true,
            (Members::All(count), Some(segment)) => segment.0 < count,
            (Members::One(only), Some(segment)) => only == segment,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct Gangs {
    members: Vec<Members>,
    /// The slice that receives each slice's motion.
    readers: Vec<Option<SliceId>>,
}

impl Gangs {
    /// `holder` finds the segment that holds a key.
    pub fn resolve(
        plan: &Plan,
        segment_count: u16,
        mut holder: impl FnMut(&Placement) -> Result<SegmentId>,
    ) -> Result<Gangs> {
        let mut gangs = Gangs { members: Vec::new(), readers: vec![None; plan.slices.len()] };
        for (id, slice) in plan.slices.iter().enumerate() {
            gangs.members.push(match &slice.gang {
                Gang::Master => Members::Master,
                Gang::All => Members::All(segment_count),
                Gang::One(segment) => Members::One(*segment),
                Gang::Holder(placement) => Members::One(holder(placement)?),
            });
            for node in slice.root.walk() {
                if let Operator::Receive { slice: sender, .. } = node.operator {
                    gangs.readers[usize::from(sender.0)] = Some(SliceId(id as u16));
                }
            }
        }
        Ok(gangs)
    }

    pub fn members(&self, slice: SliceId) -> Members {
        self.members[usize::from(slice.0)]
    }

    pub fn slice_count(&self) -> usize {
        self.members.len()
    }

    pub fn has_motions(&self) -> bool {
        self.readers.iter().any(Option::is_some)
    }

    /// The slices whose motions `reader` receives.
    pub fn inputs_of(&self, reader: SliceId) -> impl Iterator<Item = SliceId> {
        (0..)
            .map(SliceId)
            .zip(&self.readers)
            .filter(move |(_, by)| **by == Some(reader))
            .map(|(slice, _)| slice)
    }

    /// `None` if no slice receives from `slice`.
    pub fn receivers(&self, slice: SliceId) -> Option<Members> {
        self.readers[usize::from(slice.0)].map(|reader| self.members(reader))
    }

    /// The slices that a segment runs or, for `None`, the master.
    pub fn slices_of(&self, member: Option<SegmentId>) -> impl Iterator<Item = SliceId> {
        (0..self.members.len() as u16).map(SliceId).filter(move |&slice| self.members(slice).contains(member))
    }

    /// The segments that run any slice, in order.
    pub fn segments(&self) -> Vec<SegmentId> {
        let mut distinct = self.members.clone();
        distinct.dedup();
        let mut segments: Vec<_> = distinct.into_iter().flat_map(Members::iter).flatten().collect();
        segments.sort_unstable();
        segments.dedup();
        segments
    }
}
