//! Scalar functions and operators. Each is one entry in its module's `LIST`: a declaration and a kernel.

pub(crate) mod arrays;
mod bytes;
mod formatting;
mod general;
mod hashes;
pub(crate) mod json;
mod kernel;
mod math;
mod network;
pub(crate) mod numeric_math;
pub(crate) mod pattern;
mod quoting;
mod ranges;
mod row;
mod size;
pub(crate) mod strings;
pub(crate) mod time;
mod variadic;

use std::sync::LazyLock;

use damson_types::{ArrayRef, Result, Type};

pub(crate) use self::kernel::{Function, Kernel, all_within, functions};
pub(crate) use self::row::{Row, floats};
pub use self::size::check_constant_size;
use crate::eval::Operand;
use crate::resolve::{self, Arguments, Registry};
use crate::{Expr, ExprKind, Settings, Volatility};

pub(crate) static FUNCTIONS: LazyLock<Registry<Function>> = LazyLock::new(|| {
    let lists = [
        general::LIST,
        math::LIST,
        numeric_math::LIST,
        strings::LIST,
        quoting::LIST,
        bytes::LIST,
        hashes::LIST,
        pattern::LIST,
        time::LIST,
        time::zoned::LIST,
        network::LIST,
        ranges::LIST,
        formatting::LIST,
        arrays::LIST,
        json::LIST,
        json::EDITS,
        json::PATHS,
        crate::aggregate::FINISHERS,
    ];
    Registry::new(lists.into_iter().flatten().map(|function| (function.declaration, function)))
});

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
        FUNCTIONS.get(self.0).name
    }

    pub fn volatility(self) -> Volatility {
        let overload = FUNCTIONS.get(self.0);
        overload.entry.volatility(&overload.signature)
    }

    /// Whether any NULL argument gives NULL.
    pub fn is_strict(self) -> bool {
        FUNCTIONS.get(self.0).entry.strict
    }

    /// A column of `call.rows` rows.
    pub fn apply(self, call: &Call) -> Result<ArrayRef> {
        FUNCTIONS.get(self.0).entry.apply(call)
    }
}

pub(crate) fn resolve(name: &str, arguments: Arguments) -> Result<Expr> {
    if let Some(call) = variadic::on_array(name, &arguments)? {
        return Ok(call);
    }
    let ids = FUNCTIONS.named(name);
    let candidates = match ids.first().map(|id| FUNCTIONS.get(*id)) {
        Some(first)
            if let Kernel::Syntax(expand) = first.entry.kernel
                && arguments.names.is_empty()
                && arguments.values.len() >= first.signature.parameters.len() =>
        {
            return expand(arguments.values);
        }
        Some(first) if first.entry.is_public() => FUNCTIONS.candidates(name),
        _ => vec![],
    };
    let chosen = resolve::choose(name, &candidates, arguments)?;
    let id = ids[chosen.position];
    match FUNCTIONS.get(id).entry.kernel {
        Kernel::Rewrite(rewrite) => rewrite(chosen.args),
        Kernel::Syntax(expand) => expand(chosen.args),
        _ => {
            let args =
                if FUNCTIONS.get(id).entry.prints { resolve::with_names(chosen.args)? } else { chosen.args };
            Ok(Expr::new(ExprKind::Call(FunctionId(id)), args, chosen.result))
        }
    }
}

/// A call of the last function with this name, whose arguments and type the caller has checked.
pub(crate) fn internal(name: &str, args: Vec<Expr>, result: Type) -> Expr {
    let id = FUNCTIONS.named(name).last().unwrap_or_else(|| panic!("no function is named {name}"));
    Expr::new(ExprKind::Call(FunctionId(*id)), args, result)
}
