//! Calls that pass `VARIADIC` an array whose elements are not written out.

use damson_types::{Result, Type};

use crate::resolve::{self, Arguments};
use crate::{Expr, ExprKind};

/// The same call by way of a function that takes the array whole, if there is one.
pub fn on_array(name: &str, arguments: &Arguments) -> Result<Option<Expr>> {
    let Some((array, before)) = arguments.values.split_last().filter(|_| arguments.variadic) else {
        return Ok(None);
    };
    let is_written_out = matches!(array.kind, ExprKind::Call(function) if function.name() == "array");
    if is_written_out || !matches!(array.ty, Type::Array(_)) {
        return Ok(None);
    }
    let path = |operator, document: &Expr| resolve::operator(operator, vec![document.clone(), array.clone()]);
    let joined = |separator| resolve::function("array_to_string", vec![array.clone(), separator]);
    let call = match (name, before) {
        ("concat", []) => joined(Expr::text("")),
        ("concat_ws", [separator]) => joined(separator.clone()),
        (_, [document]) if document.ty == Type::Unknown => return Ok(None),
        ("json_extract_path" | "jsonb_extract_path", [document]) => path("#>", document),
        ("json_extract_path_text" | "jsonb_extract_path_text", [document]) => path("#>>", document),
        _ => return Ok(None),
    };
    call.map(Some)
}
