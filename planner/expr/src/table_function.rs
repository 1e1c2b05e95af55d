//! Functions that return rows.

use damson_types::{ArrayRef, Result, Type};

use crate::function::Call;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct TableFunctionId(u16);

/// About `BATCH_ROWS` result rows, in the order of the input rows that made them.
pub struct Expansion {
    pub input_rows: Vec<u32>,
    pub columns: Vec<ArrayRef>,
}

pub type Expansions = Box<dyn Iterator<Item = Result<Expansion>>>;

impl TableFunctionId {
    pub fn name(self) -> &'static str {
        todo!("{}", self.0)
    }

    /// `call.result` is the type of the first of `columns`.
    pub fn expand(self, _call: &Call, _columns: &[Type]) -> Result<Expansions> {
        todo!()
    }
}
