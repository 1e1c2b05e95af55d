//! A function's body, parsed. Variables are slots, numbered with the arguments first.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use damson_sql::{Direction, NameConflict, Parsed, Variable};
use damson_types::{SqlState, Type};

use crate::session::Prepared;
use crate::wire::backend::Severity;

pub type Slot = usize;

pub struct Program {
    pub body: Vec<Line>,
    pub slots: Vec<SlotInfo>,
    /// The slot of `FOUND`.
    pub found: Slot,
    pub is_sql: bool,
    pub name_conflict: NameConflict,
}

#[derive(Default)]
pub struct SlotInfo {
    pub name: String,
    pub is_constant: bool,
    pub not_null: bool,
    pub cursor: Option<Rc<Cursor>>,
}

/// The query of a variable that was declared as a `CURSOR`.
pub struct Cursor {
    pub parameters: Vec<(Slot, TypeName)>,
    pub query: Sql,
}

/// A statement, or an expression as a `SELECT`.
pub struct Sql {
    pub parsed: Parsed,
    /// The variables that it may mean.
    pub variables: Arc<[Variable]>,
    /// The slot of each of its parameters.
    pub slots: Vec<Slot>,
    /// Good while those slots keep their types.
    pub prepared: RefCell<Option<Rc<Prepared>>>,
}

pub enum TypeName {
    Known(Type),
    OfVariable(Slot),
    ArrayOf(Box<TypeName>),
    /// A table's row or, with a column, that column's type.
    OfTable {
        table: String,
        column: Option<String>,
    },
}

pub struct Line {
    pub number: usize,
    pub statement: Statement,
}

pub enum Statement {
    Block(Block),
    Declare {
        slot: Slot,
        ty: TypeName,
        initial: Option<Sql>,
    },
    Assign(Target, Sql),
    /// `IF` and `CASE`. A `CASE` with no `ELSE` has no `otherwise`.
    Choose {
        branches: Vec<(Sql, Vec<Line>)>,
        otherwise: Option<Vec<Line>>,
    },
    Loop {
        label: Option<String>,
        over: Iteration,
        body: Vec<Line>,
    },
    /// `EXIT`, or with `next`, `CONTINUE`.
    Leave {
        next: bool,
        label: Option<String>,
        condition: Option<Sql>,
    },
    Return(Option<Sql>),
    ReturnNext(Option<Sql>),
    ReturnQuery(Query),
    /// The last statement of a SQL function that returns one value.
    ReturnRow(Sql),
    Raise(Raise),
    /// `RAISE` alone, in a handler.
    Reraise,
    Assert {
        condition: Sql,
        message: Option<Sql>,
    },
    /// Without targets, only `PERFORM`, `EXECUTE` and SQL functions may drop rows.
    Run {
        query: Query,
        into: Vec<Target>,
        strict: bool,
        may_drop_rows: bool,
    },
    /// With the variable that each argument is, to take the procedure's outputs.
    Call {
        sql: Sql,
        arguments: Vec<Option<Slot>>,
    },
    Diagnostics(Vec<(Target, Diagnostic)>),
    Open {
        cursor: Slot,
        query: CursorQuery,
    },
    Fetch {
        cursor: Slot,
        direction: Direction,
        into: Vec<Target>,
    },
    Close(Slot),
    EndTransaction {
        commit: bool,
    },
}

pub struct Block {
    pub label: Option<String>,
    /// An error here is not for this block's handlers.
    pub declarations: Vec<Line>,
    pub body: Vec<Line>,
    pub handlers: Vec<Handler>,
    /// The slot of `SQLSTATE`, which `SQLERRM` follows.
    pub state: Slot,
}

pub struct Handler {
    /// `None` is `OTHERS`.
    pub conditions: Vec<Option<SqlState>>,
    pub body: Vec<Line>,
}

pub struct Target {
    pub slot: Slot,
    /// The way to a part of the variable.
    pub path: Vec<Selector>,
}

pub enum Selector {
    Field(String),
    /// One for each dimension.
    Subscripts(Vec<Sql>),
}

pub enum Query {
    Static(Sql),
    Dynamic { text: Sql, arguments: Vec<Sql> },
}

pub enum CursorQuery {
    Given(Query),
    /// The cursor's own, with these arguments.
    Declared(Vec<Sql>),
}

pub enum Iteration {
    Forever,
    While(Sql),
    Range {
        slot: Slot,
        from: Sql,
        to: Sql,
        step: Option<Sql>,
        reverse: bool,
    },
    Rows {
        into: Vec<Target>,
        query: Query,
    },
    Cursor {
        into: Vec<Target>,
        cursor: Slot,
        arguments: Vec<Sql>,
    },
    /// Each round takes a slice of this many dimensions.
    Elements {
        into: Vec<Target>,
        slice: usize,
        array: Sql,
    },
}

pub struct Raise {
    pub severity: Severity,
    pub condition: Option<(SqlState, String)>,
    /// The format, then its arguments.
    pub message: Vec<Sql>,
    pub options: Vec<(String, Sql)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Diagnostic {
    RowCount,
    Place,
    State,
    Message,
    Detail,
    Hint,
    ErrorContext,
}

impl Target {
    pub fn whole(slot: Slot) -> Target {
        Target { slot, path: vec![] }
    }
}
