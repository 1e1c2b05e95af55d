//! Runs the functions, procedures and blocks that users write.

use std::rc::Rc;

use damson_types::ids::{Oid, StatementNumber};
use damson_types::{Error, Result, Type, Value};

use crate::session::Session;
use crate::snapshots::Snapshot;

pub async fn call_function(
    _session: &Rc<Session>,
    _function: Oid,
    _rows: Vec<Vec<Value>>,
    _types: &[Type],
    _result: &Type,
    _view: (&Snapshot, StatementNumber),
) -> Result<Vec<Value>> {
    Err(Error::unsupported("calling this function"))
}

pub async fn call_procedure(
    _session: &Rc<Session>,
    _procedure: Oid,
    _arguments: Vec<Value>,
) -> Result<Vec<Value>> {
    Err(Error::unsupported("CALL"))
}

pub async fn run_block(_session: &Rc<Session>, _body: &str) -> Result<()> {
    Err(Error::unsupported("DO"))
}
