//! The syntax of the statements that our own grammar reads.

use std::ops::Range;

use damson_catalog::{ArgumentMode, ObjectClass, OnCommit, Privileges, Strategy, Volatility};
use damson_types::Type;
use damson_types::copy::{OptionValue, RejectLimit};
use sqlparser::ast;

pub use super::name::Name;
use crate::{Command, LockMode};

/// An expression or query, with its bytes in the text so that the catalog can keep it.
pub struct Fragment<T> {
    pub tree: Box<T>,
    pub range: Range<usize>,
}

pub type Expression = Fragment<ast::Expr>;

pub type Options = Vec<(String, String)>;

pub enum Syntax {
    /// `SELECT`, `INSERT`, `UPDATE`, `DELETE` or `MERGE`.
    Query(Fragment<ast::Query>),
    /// With its tag.
    Command(Command, &'static str),
    /// The arguments of `EXECUTE`, as a row.
    Row(Vec<ast::Expr>),
    Copy(Box<Copy>),
    Call(Expression),
    Lock {
        tables: Vec<Name>,
        mode: LockMode,
        nowait: bool,
    },
    Maintain {
        tables: Vec<Name>,
        vacuum: bool,
        analyze: bool,
    },
    /// With its tag.
    Ddl(Box<Ddl>, &'static str),
}

pub enum Ddl {
    CreateTable(CreateTable),
    CreateTableAs(CreateTableAs),
    CreateView(CreateView),
    Refresh {
        name: Name,
        with_data: bool,
    },
    CreateIndex(CreateIndex),
    Reindex(Option<Name>),
    CreateSequence {
        new: NewRelation,
        options: Vec<SequenceOption>,
    },
    AlterSequence {
        name: Name,
        if_exists: bool,
        options: Vec<SequenceOption>,
    },
    CreateSchema {
        name: Option<String>,
        owner: Option<RoleName>,
        if_not_exists: bool,
    },
    CreateDatabase {
        name: String,
        options: Options,
    },
    AlterDatabase {
        name: String,
        options: Options,
    },
    CreateFunction(CreateFunction),
    AlterFunction {
        target: Target,
        options: Vec<FunctionOption>,
    },
    AlterTable {
        target: Target,
        if_exists: bool,
        only: bool,
        actions: Vec<TableAction>,
    },
    AttachIndex {
        parent: Name,
        child: Name,
    },
    Alter {
        target: Target,
        if_exists: bool,
        change: Alteration,
    },
    Drop {
        targets: Vec<Target>,
        if_exists: bool,
        cascade: bool,
    },
    Truncate {
        tables: Vec<Name>,
        restart: bool,
        cascade: bool,
    },
    Comment {
        target: Target,
        part: Option<Part>,
        text: Option<String>,
    },
    Grant(Grant),
    DefaultGrants {
        owners: Vec<RoleName>,
        schemas: Vec<String>,
        grant: Grant,
    },
    GrantRole {
        roles: Vec<String>,
        members: Vec<RoleName>,
        revoke: bool,
        admin: bool,
    },
    CreateRole {
        name: String,
        options: Vec<RoleOption>,
    },
    AlterRole {
        name: RoleName,
        options: Vec<RoleOption>,
    },
    /// `ALTER ROLE` or `ALTER DATABASE` with `SET` or `RESET`. No `name` is `RESET ALL`.
    DefaultSetting {
        role: Option<RoleName>,
        database: Option<String>,
        name: Option<String>,
        value: Option<String>,
    },
    ReassignOwned {
        roles: Vec<RoleName>,
        to: RoleName,
    },
    DropOwned {
        roles: Vec<RoleName>,
        cascade: bool,
    },
    ResourceGroup {
        name: String,
        create: bool,
        options: Options,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Table,
    ExternalTable,
    View,
    MaterializedView,
    Index,
    Sequence,
    Function,
    Procedure,
    Routine,
    Schema,
    Database,
    Role,
    ResourceGroup,
}

/// An object that a statement names.
pub struct Target {
    pub kind: Kind,
    pub name: Name,
    /// A function's input types, if they are given.
    pub signature: Option<Vec<TypeReference>>,
}

pub enum Part {
    Column(String),
    Constraint(String),
}

pub enum Alteration {
    Rename(String),
    Owner(RoleName),
    Schema(String),
}

#[derive(Clone)]
pub enum RoleName {
    Named(String),
    Current,
    Public,
}

pub struct NewRelation {
    pub name: Name,
    pub temporary: bool,
    pub if_not_exists: bool,
}

/// The clauses that follow a table's columns.
#[derive(Default)]
pub struct Storage {
    pub options: Options,
    pub on_commit: Option<OnCommit>,
    pub distribution: Option<Distribution>,
}

#[derive(Clone)]
pub enum Distribution {
    By(Vec<String>),
    Randomly,
    Replicated,
}

pub struct CreateTable {
    pub new: NewRelation,
    pub elements: Vec<TableElement>,
    pub partition_of: Option<(Name, BoundSyntax)>,
    pub partition_by: Option<PartitionBy>,
    pub external: Option<External>,
    pub storage: Storage,
}

pub struct External {
    pub writable: bool,
    pub locations: Vec<String>,
    pub format: String,
    pub options: Vec<(String, OptionValue)>,
    pub reject_limit: Option<RejectLimit>,
}

pub enum TableElement {
    Column(ColumnDefinition),
    Constraint(Constraint),
    Like {
        source: Name,
        including: Including,
    },
    /// Greenplum's encoding of columns, which Damson chooses by itself.
    Hint,
}

#[derive(Clone, Copy, Default)]
pub struct Including {
    pub defaults: bool,
    pub constraints: bool,
    pub indexes: bool,
    pub identity: bool,
    pub generated: bool,
    pub comments: bool,
    pub storage: bool,
}

pub struct ColumnDefinition {
    pub name: String,
    /// `None` for a partition's column, which has its parent's type.
    pub ty: Option<Type>,
    pub not_null: bool,
    pub default: Option<DefaultSyntax>,
    pub constraints: Vec<Constraint>,
}

pub enum DefaultSyntax {
    Expression(Expression),
    Generated(Expression),
    Identity { always: bool, options: Vec<SequenceOption> },
    Serial,
}

pub struct Constraint {
    pub name: Option<String>,
    pub rule: Rule,
    pub validate: bool,
}

pub enum Rule {
    Check(Expression),
    Unique {
        columns: Vec<String>,
        include: Vec<String>,
        primary: bool,
    },
    UsingIndex {
        index: String,
        primary: bool,
    },
    ForeignKey {
        columns: Vec<String>,
        table: Name,
        referenced: Vec<String>,
        on_update: char,
        on_delete: char,
    },
}

/// `CREATE TABLE AS` or `CREATE MATERIALIZED VIEW`.
pub struct CreateTableAs {
    pub new: NewRelation,
    pub materialized: bool,
    pub columns: Vec<String>,
    pub storage: Storage,
    pub query: Fragment<ast::Query>,
    pub with_data: bool,
}

pub struct CreateView {
    pub new: NewRelation,
    pub replace: bool,
    pub columns: Vec<String>,
    pub options: Options,
    pub query: Fragment<ast::Query>,
}

pub struct CreateIndex {
    pub name: Option<String>,
    pub if_not_exists: bool,
    pub table: Name,
    /// Not on the table's partitions.
    pub only: bool,
    pub unique: bool,
    pub method: String,
    pub keys: Vec<IndexElement>,
    pub include: Vec<String>,
    pub predicate: Option<Expression>,
}

pub struct IndexElement {
    pub expression: Expression,
    pub descending: bool,
    pub nulls_first: bool,
}

pub enum SequenceOption {
    Type(Type),
    Increment(i64),
    Min(Option<i64>),
    Max(Option<i64>),
    Start(i64),
    Restart(Option<i64>),
    Cache(i64),
    Cycle(bool),
    /// A table and a column.
    OwnedBy(Option<Name>),
    /// Of an identity column's sequence.
    Name(Name),
}

pub struct PartitionBy {
    /// The table's own key, then those of Greenplum's `SUBPARTITION BY` clauses.
    pub levels: Vec<PartitionLevel>,
    /// Greenplum's list of partitions.
    pub partitions: Vec<ClassicPartition>,
}

pub struct PartitionLevel {
    pub strategy: Strategy,
    pub keys: Vec<String>,
    pub template: Vec<ClassicPartition>,
    /// The text of the levels below this one.
    pub below: Option<String>,
}

pub enum BoundSyntax {
    Range { from: Vec<ast::Expr>, to: Vec<ast::Expr> },
    List(Vec<ast::Expr>),
    Hash { modulus: u32, remainder: u32 },
    Default,
}

pub struct ClassicPartition {
    pub name: Option<String>,
    pub bound: ClassicBound,
    pub options: Options,
    pub subpartitions: Vec<ClassicPartition>,
}

pub enum ClassicBound {
    Range { start: Option<Edge>, end: Option<Edge>, every: Option<Box<ast::Expr>> },
    List(Vec<ast::Expr>),
    Default,
}

pub struct Edge {
    pub values: Vec<ast::Expr>,
    pub inclusive: bool,
}

/// How Greenplum's `ALTER TABLE` names a partition.
pub enum Selector {
    Named(String),
    For(Vec<ast::Expr>),
    Rank(usize),
    Default,
}

pub enum TableAction {
    AddColumn {
        column: ColumnDefinition,
        if_not_exists: bool,
    },
    DropColumn {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn {
        name: String,
        to: String,
    },
    Retype {
        name: String,
        ty: Type,
        using: Option<Expression>,
    },
    AlterColumn {
        name: String,
        change: ColumnChange,
    },
    AddConstraint(Constraint),
    DropConstraint {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameConstraint {
        name: String,
        to: String,
    },
    ValidateConstraint(String),
    /// With no distribution, it places the rows again under the present one.
    Distribute(Option<Distribution>),
    /// Moves the rows to the newest bucket map.
    Expand,
    SetOptions(Options),
    ResetOptions(Vec<String>),
    Alter(Alteration),
    Attach {
        table: Name,
        bound: BoundSyntax,
    },
    Detach(Name),
    Partition(PartitionAction),
    /// Asks for a physical layout that Damson chooses by itself.
    Hint,
}

pub enum ColumnChange {
    Default(Option<DefaultSyntax>),
    NotNull(bool),
    DropIdentity { if_exists: bool },
    DropExpression { if_exists: bool },
    Identity { always: Option<bool>, options: Vec<SequenceOption> },
}

pub enum PartitionAction {
    Add(ClassicPartition),
    /// The bytes of the list that new partitions take as their subpartitions.
    Template(Range<usize>),
    Drop {
        partition: Selector,
        if_exists: bool,
        cascade: bool,
    },
    Truncate(Selector),
    Rename {
        partition: Selector,
        to: String,
    },
    Exchange {
        partition: Selector,
        table: Name,
    },
    /// `AT (...)` is a `List`: the key that starts the second range, or the values that leave a list.
    Split {
        partition: Selector,
        at: ClassicBound,
        into: Option<[Option<String>; 2]>,
    },
    /// `ALTER PARTITION`: an action on a partition's own partitions.
    Within(Selector, Box<PartitionAction>),
}

pub struct CreateFunction {
    pub name: Name,
    pub replace: bool,
    pub procedure: bool,
    pub arguments: Vec<Argument>,
    pub returns: Option<TypeReference>,
    pub returns_set: bool,
    pub options: Vec<FunctionOption>,
}

pub struct Argument {
    pub name: Option<String>,
    pub mode: ArgumentMode,
    pub ty: TypeReference,
    pub default: Option<Expression>,
}

/// A type, or what may stand for one in a function's head.
pub enum TypeReference {
    Type(Type),
    /// A table's row.
    Row(Name),
    /// `table.column%TYPE`.
    Column(Name),
}

pub enum FunctionOption {
    Language(String),
    Body(String),
    Volatility(Volatility),
    Strict(bool),
    SecurityDefiner(bool),
    /// No name is `RESET ALL`, and no value `RESET`.
    Setting(Option<String>, Option<String>),
    /// A planner's estimate, or where Greenplum runs it.
    Hint,
}

pub struct Grant {
    pub revoke: bool,
    /// `None` is `ALL`. Each has the columns that it is limited to.
    pub privileges: Vec<(Option<Privileges>, Vec<String>)>,
    pub class: ObjectClass,
    pub targets: Vec<Target>,
    /// `ON ALL TABLES IN SCHEMA ...`.
    pub schemas: Vec<String>,
    /// Limits those to functions or to procedures.
    pub routines: Option<Kind>,
    pub grantees: Vec<RoleName>,
    pub grant_option: bool,
    pub cascade: bool,
}

pub enum RoleOption {
    Flag(RoleFlag, bool),
    ConnectionLimit(i64),
    Password(Option<String>),
    ValidUntil(String),
    InRoles(Vec<String>),
    Members {
        members: Vec<RoleName>,
        admin: bool,
    },
    ResourceGroup(Option<String>),
    /// The resource queue that Greenplum's dumps give every role.
    DefaultQueue,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RoleFlag {
    Superuser,
    Login,
    Inherit,
    CreateRole,
    CreateDatabase,
    CreateExternal,
    Replication,
    BypassRowSecurity,
}

pub struct Copy {
    pub source: CopySource,
    pub from: bool,
    pub file: Option<String>,
    pub options: Vec<(String, OptionValue)>,
    pub reject_limit: Option<RejectLimit>,
    pub filter: Option<Expression>,
}

pub enum CopySource {
    Table { name: Name, columns: Vec<String> },
    Query(Fragment<ast::Query>),
}

impl Syntax {
    pub fn tag(&self) -> &'static str {
        match self {
            Syntax::Query(query) => match *query.tree.body {
                ast::SetExpr::Insert(_) => "INSERT 0",
                ast::SetExpr::Update(_) => "UPDATE",
                ast::SetExpr::Delete(_) => "DELETE",
                ast::SetExpr::Merge(_) => "MERGE",
                _ => "SELECT",
            },
            Syntax::Command(_, tag) | Syntax::Ddl(_, tag) => tag,
            Syntax::Row(_) => "SELECT",
            Syntax::Copy(_) => "COPY",
            Syntax::Call(_) => "CALL",
            Syntax::Lock { .. } => "LOCK TABLE",
            Syntax::Maintain { vacuum: true, .. } => "VACUUM",
            Syntax::Maintain { .. } => "ANALYZE",
        }
    }
}
