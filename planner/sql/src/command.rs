//! The statements that act on the session and name nothing in the catalog.

use damson_types::Type;

use crate::Parsed;

#[derive(Clone, Debug)]
pub enum Command {
    Begin(TransactionModes),
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    /// `SET TRANSACTION`, or with `session`, `SET SESSION CHARACTERISTICS AS TRANSACTION`.
    SetTransaction {
        modes: TransactionModes,
        session: bool,
    },
    /// Names are in lower case. The special forms become `timezone`, `role`, `session_authorization`,
    /// `search_path` and `client_encoding`. A list is joined with commas, and a `search_path` is quoted as
    /// SQL. `None` is `DEFAULT`.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    /// `None` is `ALL`, here and below.
    Reset(Option<String>),
    Show(Option<String>),
    AlterSystem {
        name: Option<String>,
        value: Option<String>,
    },
    Explain {
        options: ExplainOptions,
        statement: Parsed,
    },
    Prepare {
        name: String,
        parameters: Vec<Type>,
        statement: Parsed,
    },
    /// `arguments` is a query of one row, for [`crate::bind_as`].
    Execute {
        name: String,
        arguments: Option<Parsed>,
    },
    Deallocate(Option<String>),
    Declare {
        name: String,
        query: Parsed,
        binary: bool,
        hold: bool,
        scroll: bool,
    },
    /// `FETCH`, or with `skip`, `MOVE`.
    Fetch {
        cursor: String,
        direction: Direction,
        skip: bool,
    },
    Close(Option<String>),
    Discard(Discard),
    /// An anonymous block of PL/pgSQL.
    Do(String),
    /// Has nothing to do in Damson, as `CHECKPOINT` or `UNLISTEN *`.
    Nothing,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionModes {
    pub isolation: Option<Isolation>,
    pub read_only: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    ReadUncommitted,
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExplainOptions {
    pub analyze: bool,
    pub verbose: bool,
    pub costs: bool,
    pub timing: bool,
    pub summary: bool,
    /// `FORMAT JSON`, not text.
    pub json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// `None` is all the remaining rows.
    Forward(Option<u64>),
    Backward(Option<u64>),
    /// Counted from 1, or from the end if negative.
    Absolute(i64),
    Relative(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discard {
    All,
    Plans,
    Sequences,
    Temporary,
}
