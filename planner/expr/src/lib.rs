//! Expressions, and scalar, aggregate and table functions: their signatures and their kernels.

pub mod aggregate;
pub mod assign;
pub mod cast;
mod errors;
pub mod eval;
mod expr;
pub mod function;
mod needle;
pub mod resolve;
mod settings;
pub mod table_function;
#[cfg(test)]
mod tests;

pub use damson_types::numeric::Arithmetic;
pub use expr::{CastKind, Comparison, Expr, ExprKind, SessionFunction, SortKey, Volatility};
pub use settings::Settings;
