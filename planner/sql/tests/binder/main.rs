//! Tests of the parser and the binder that need no cluster.

mod limits;
mod scripts;
mod session;
