//! Scalar functions and operators.

use damson_types::{ArrayRef, Result, Type};

use crate::eval::Operand;
use crate::{Settings, Volatility};

/// A place in the list of functions. All of a cluster's processes have the same list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub struct FunctionId(u16);

/// One call of a kernel. No argument has a dictionary. NULL rows hold anything, and must raise no error.
pub struct Call<'a> {
    pub args: &'a [Operand],
    pub arg_types: &'a [Type],
    pub result: &'a Type,
    pub rows: usize,
    pub settings: &'a Settings,
}

impl FunctionId {
    pub fn name(self) -> &'static str {
        todo!("{}", self.0)
    }

    pub fn volatility(self) -> Volatility {
        todo!()
    }

    /// Whether any NULL argument gives NULL.
    pub fn is_strict(self) -> bool {
        todo!()
    }

    /// A column of `call.rows` rows.
    pub fn apply(self, _call: &Call) -> Result<ArrayRef> {
        todo!()
    }
}
