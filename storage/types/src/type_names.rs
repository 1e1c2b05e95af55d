//! The names, oids, modifiers and categories that PostgreSQL gives to types.

use std::fmt;

use crate::{Digits, Error, ObjectKind, Polymorph, Result, SqlState, Subtype, Type};

/// PostgreSQL's `typcategory`. Implicit casts and overload resolution work within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Category {
    Array = b'A',
    Boolean = b'B',
    DateTime = b'D',
    Network = b'I',
    Number = b'N',
    Pseudo = b'P',
    Range = b'R',
    String = b'S',
    Timespan = b'T',
    User = b'U',
    Unknown = b'X',
    Internal = b'Z',
}

struct Entry {
    ty: Type,
    catalog_name: &'static str,
    sql_name: &'static str,
    oid: u32,
    array_oid: u32,
    /// PostgreSQL's `typlen`.
    length: i16,
    category: Category,
}

const fn entry(
    ty: Type,
    (catalog_name, sql_name): (&'static str, &'static str),
    (oid, array_oid): (u32, u32),
    length: i16,
    category: Category,
) -> Entry {
    Entry { ty, catalog_name, sql_name, oid, array_oid, length, category }
}

const fn reg(kind: ObjectKind, name: &'static str, oids: (u32, u32)) -> Entry {
    entry(Type::Reg(kind), (name, name), oids, 4, Category::Number)
}

const fn polymorphic(kind: Polymorph, name: &'static str, oid: u32, length: i16) -> Entry {
    entry(Type::Polymorphic(kind), (name, name), (oid, 0), length, Category::Pseudo)
}

const fn range(subtype: Subtype, name: &'static str, oid: u32) -> Entry {
    entry(Type::Range(subtype), (name, name), (oid, oid + 1), -1, Category::Range)
}

static ENTRIES: [Entry; 47] = [
    entry(Type::Int4, ("int4", "integer"), (23, 1007), 4, Category::Number),
    entry(Type::Text, ("text", "text"), (25, 1009), -1, Category::String),
    entry(Type::Int8, ("int8", "bigint"), (20, 1016), 8, Category::Number),
    entry(Type::Unknown, ("unknown", "unknown"), (705, 0), -2, Category::Unknown),
    entry(Type::Numeric(None), ("numeric", "numeric"), (1700, 1231), -1, Category::Number),
    entry(Type::Bool, ("bool", "boolean"), (16, 1000), 1, Category::Boolean),
    entry(Type::Int2, ("int2", "smallint"), (21, 1005), 2, Category::Number),
    entry(Type::Float4, ("float4", "real"), (700, 1021), 4, Category::Number),
    entry(Type::Float8, ("float8", "double precision"), (701, 1022), 8, Category::Number),
    entry(Type::Varchar(None), ("varchar", "character varying"), (1043, 1015), -1, Category::String),
    entry(Type::Char(None), ("bpchar", "character"), (1042, 1014), -1, Category::String),
    entry(Type::Date, ("date", "date"), (1082, 1182), 4, Category::DateTime),
    entry(Type::Time(None), ("time", "time without time zone"), (1083, 1183), 8, Category::DateTime),
    entry(
        Type::Timestamp(None),
        ("timestamp", "timestamp without time zone"),
        (1114, 1115),
        8,
        Category::DateTime,
    ),
    entry(
        Type::TimestampTz(None),
        ("timestamptz", "timestamp with time zone"),
        (1184, 1185),
        8,
        Category::DateTime,
    ),
    entry(Type::Interval, ("interval", "interval"), (1186, 1187), 16, Category::Timespan),
    entry(Type::Name, ("name", "name"), (19, 1003), 64, Category::String),
    entry(Type::InternalChar, ("char", "\"char\""), (18, 1002), 1, Category::Internal),
    entry(Type::Bytea, ("bytea", "bytea"), (17, 1001), -1, Category::User),
    entry(Type::Uuid, ("uuid", "uuid"), (2950, 2951), 16, Category::User),
    entry(Type::Json, ("json", "json"), (114, 199), -1, Category::User),
    entry(Type::Jsonb, ("jsonb", "jsonb"), (3802, 3807), -1, Category::User),
    entry(Type::Oid, ("oid", "oid"), (26, 1028), 4, Category::Number),
    reg(ObjectKind::Class, "regclass", (2205, 2210)),
    reg(ObjectKind::Type, "regtype", (2206, 2211)),
    reg(ObjectKind::Proc, "regproc", (24, 1008)),
    reg(ObjectKind::Procedure, "regprocedure", (2202, 2207)),
    reg(ObjectKind::Namespace, "regnamespace", (4089, 4090)),
    reg(ObjectKind::Role, "regrole", (4096, 4097)),
    entry(Type::Int2Vector, ("int2vector", "int2vector"), (22, 1006), -1, Category::Array),
    entry(Type::OidVector, ("oidvector", "oidvector"), (30, 1013), -1, Category::Array),
    entry(Type::Void, ("void", "void"), (2278, 0), 4, Category::Pseudo),
    entry(Type::TimeTz(None), ("timetz", "time with time zone"), (1266, 1270), 12, Category::DateTime),
    entry(Type::Inet, ("inet", "inet"), (869, 1041), -1, Category::Network),
    entry(Type::Cidr, ("cidr", "cidr"), (650, 651), -1, Category::Network),
    entry(Type::RefCursor, ("refcursor", "refcursor"), (1790, 2201), -1, Category::User),
    range(Subtype::Int4, "int4range", 3904),
    range(Subtype::Numeric, "numrange", 3906),
    range(Subtype::Timestamp, "tsrange", 3908),
    range(Subtype::TimestampTz, "tstzrange", 3910),
    range(Subtype::Date, "daterange", 3912),
    range(Subtype::Int8, "int8range", 3926),
    polymorphic(Polymorph::Element, "anyelement", 2283, 4),
    polymorphic(Polymorph::Array, "anyarray", 2277, -1),
    polymorphic(Polymorph::NonArray, "anynonarray", 2776, 4),
    polymorphic(Polymorph::Compatible, "anycompatible", 5077, 4),
    polymorphic(Polymorph::CompatibleArray, "anycompatiblearray", 5078, -1),
];

static RECORD: Entry =
    entry(Type::Record(Vec::new()), ("record", "record"), (2249, 2287), -1, Category::Pseudo);

/// PostgreSQL's types that we lack, so that naming one is "not supported" and not "does not exist".
const MISSING: &str = "money bit varbit macaddr macaddr8 xml point line lseg box path polygon circle \
    tsvector tsquery jsonpath pg_lsn tid xid xid8 cid aclitem pg_node_tree trigger event_trigger \
    int4multirange int8multirange nummultirange datemultirange tsmultirange tstzmultirange regconfig regoper \
    regoperator regcollation regdictionary cstring pg_snapshot txid_snapshot \
    anyrange anymultirange anyenum anycompatiblerange anycompatiblemultirange anycompatiblenonarray";

const MAX_STRING_LENGTH: i64 = 10_485_760;
const MAX_PRECISION: i64 = 1000;
const MAX_SECOND_DIGITS: i64 = 6;
/// Lengths and precisions are offset by this in a `typmod`.
const HEADER_BYTES: i32 = 4;

fn entries() -> impl Iterator<Item = &'static Entry> {
    ENTRIES.iter().chain([&RECORD])
}

impl Type {
    /// Every type but arrays, without modifiers.
    pub fn all() -> impl Iterator<Item = Type> {
        entries().map(|entry| entry.ty.clone())
    }

    /// The type with this lower-case name, from `pg_type` (`int4`, `_int4`, `bpchar`) or from SQL's grammar
    /// (`integer`, `double precision`, `float`). `character` is `character(1)`; `char` is the one-byte `"char"`.
    pub fn named(name: &str, modifiers: &[i64]) -> Result<Type> {
        let name = match (name, modifiers) {
            ("int", _) => "int4",
            ("information_schema.cardinal_number", []) => "int4",
            ("information_schema.sql_identifier", []) => "name",
            ("information_schema.character_data" | "information_schema.yes_or_no", []) => "varchar",
            ("decimal" | "dec", _) => "numeric",
            ("character", []) => return Ok(Type::Char(Some(1))),
            ("char", [_]) => "bpchar",
            ("float", [1..=24]) => return Ok(Type::Float4),
            ("float", [] | [25..=53]) => return Ok(Type::Float8),
            ("float", _) => {
                return Err(bad_modifier("precision for type float must be between 1 and 53 bits"));
            }
            _ => name,
        };
        if let Some(entry) = entries().find(|entry| entry.catalog_name == name || entry.sql_name == name) {
            return match entry.ty {
                Type::Polymorphic(_) => Err(Error::unsupported(format_args!("type {name} in this place"))),
                _ => entry.ty.modified(modifiers),
            };
        }
        let element = name.strip_prefix('_');
        match entries().find(|entry| Some(entry.catalog_name) == element && entry.array_oid != 0) {
            Some(entry) => Ok(Type::array_of(entry.ty.modified(modifiers)?)),
            None if MISSING.split(' ').any(|missing| missing == name) => {
                Err(Error::unsupported(format_args!("type {name}")))
            }
            None => Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("type \"{name}\" does not exist"))),
        }
    }

    /// `anyelement` or one of its kin, which `named` refuses.
    pub fn polymorphic(name: &str) -> Option<Type> {
        let entry = entries().find(|entry| entry.catalog_name == name)?;
        matches!(entry.ty, Type::Polymorphic(_)).then(|| entry.ty.clone())
    }

    fn modified(&self, modifiers: &[i64]) -> Result<Type> {
        let length = |length: i64, name: &str| match length {
            ..1 => Err(bad_modifier(format!("length for type {name} must be at least 1"))),
            1..=MAX_STRING_LENGTH => Ok(Some(length as u32)),
            _ => Err(bad_modifier(format!("length for type {name} cannot exceed {MAX_STRING_LENGTH}"))),
        };
        let second_digits = |digits: i64| match digits {
            ..0 => Err(bad_modifier(format!("precision {digits} must not be negative"))),
            _ => Ok(Some(digits.min(MAX_SECOND_DIGITS) as u8)),
        };
        Ok(match (self, modifiers) {
            (_, []) | (Type::Interval, [MAX_SECOND_DIGITS]) => self.clone(),
            (Type::Varchar(_), &[n]) => Type::Varchar(length(n, "varchar")?),
            (Type::Char(_), &[n]) => Type::Char(length(n, "char")?),
            (Type::Time(_), &[n]) => Type::Time(second_digits(n)?),
            (Type::TimeTz(_), &[n]) => Type::TimeTz(second_digits(n)?),
            (Type::Timestamp(_), &[n]) => Type::Timestamp(second_digits(n)?),
            (Type::TimestampTz(_), &[n]) => Type::TimestampTz(second_digits(n)?),
            (Type::Numeric(_), &[precision]) => numeric(precision, 0)?,
            (Type::Numeric(_), &[precision, scale]) => numeric(precision, scale)?,
            (Type::Numeric(_) | Type::Varchar(_) | Type::Char(_), _) => {
                return Err(bad_modifier("invalid type modifier"));
            }
            (Type::Interval, _) => return Err(Error::unsupported("interval with a precision")),
            _ => {
                let message = format!("type modifier is not allowed for type \"{}\"", self.catalog_name());
                return Err(Error::new(SqlState::SYNTAX_ERROR, message));
            }
        })
    }

    /// The entry of this type or, for an array, of its elements.
    fn entry(&self) -> &'static Entry {
        match self {
            Type::Array(element) => element.entry(),
            _ => entries().find(|entry| entry.ty.is_like(self)).unwrap_or(&RECORD),
        }
    }

    /// Whether the types are the same but for modifiers and the fields of records.
    pub fn is_like(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::Array(a), Type::Array(b)) => a.is_like(b),
            (Type::Reg(a), Type::Reg(b)) => a == b,
            (Type::Range(a), Type::Range(b)) => a == b,
            (Type::Polymorphic(a), Type::Polymorphic(b)) => a == b,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    pub fn oid(&self) -> u32 {
        if let Type::Array(_) = self { self.entry().array_oid } else { self.entry().oid }
    }

    pub fn from_oid(oid: u32) -> Option<Type> {
        let array = || entries().find(|entry| entry.array_oid == oid && oid != 0);
        let plain = entries().find(|entry| entry.oid == oid).map(|entry| entry.ty.clone());
        plain.or_else(|| Some(Type::array_of(array()?.ty.clone())))
    }

    /// PostgreSQL's `atttypmod`: -1 if there is no modifier.
    pub fn typmod(&self) -> i32 {
        match self {
            Type::Varchar(Some(length)) | Type::Char(Some(length)) => *length as i32 + HEADER_BYTES,
            Type::Numeric(Some(Digits { precision, scale })) => {
                (i32::from(*precision) << 16 | i32::from(*scale) & 0x7ff) + HEADER_BYTES
            }
            Type::Time(Some(digits))
            | Type::TimeTz(Some(digits))
            | Type::Timestamp(Some(digits))
            | Type::TimestampTz(Some(digits)) => i32::from(*digits),
            Type::Array(element) => element.typmod(),
            _ => -1,
        }
    }

    /// The inverse of `typmod`. One that does not suit the type is dropped.
    pub fn with_typmod(&self, typmod: i32) -> Type {
        let stated = i64::from(typmod) - i64::from(HEADER_BYTES);
        let modified = match self {
            Type::Array(element) => return Type::array_of(element.with_typmod(typmod)),
            Type::Varchar(_) | Type::Char(_) => self.modified(&[stated]),
            Type::Numeric(_) => numeric(stated >> 16, ((stated & 0x7ff) ^ 0x400) - 0x400),
            _ => self.modified(&[typmod.into()]),
        };
        modified.unwrap_or_else(|_| self.bare())
    }

    /// The type without its length, precision or scale.
    pub fn bare(&self) -> Type {
        match self {
            Type::Numeric(_) => Type::Numeric(None),
            Type::Varchar(_) => Type::Varchar(None),
            Type::Char(_) => Type::Char(None),
            Type::Time(_) => Type::Time(None),
            Type::TimeTz(_) => Type::TimeTz(None),
            Type::Timestamp(_) => Type::Timestamp(None),
            Type::TimestampTz(_) => Type::TimestampTz(None),
            Type::Array(element) => Type::array_of(element.bare()),
            _ => self.clone(),
        }
    }

    /// The name in `pg_type`, as `int4` or `_text`.
    pub fn catalog_name(&self) -> String {
        format!("{}{}", if let Type::Array(_) = self { "_" } else { "" }, self.entry().catalog_name)
    }

    /// The name without modifiers, as errors and `pg_typeof` give it. `Display` adds them.
    pub fn name(&self) -> String {
        format!("{}{}", self.entry().sql_name, if let Type::Array(_) = self { "[]" } else { "" })
    }

    /// PostgreSQL's `typlen`: negative if values vary in length.
    pub fn length(&self) -> i16 {
        if let Type::Array(_) = self { -1 } else { self.entry().length }
    }

    pub fn category(&self) -> Category {
        if let Type::Array(_) = self { Category::Array } else { self.entry().category }
    }

    /// Whether ambiguous calls and mixed lists lean towards this type within its category.
    pub fn is_preferred(&self) -> bool {
        matches!(
            self,
            Type::Bool
                | Type::Text
                | Type::Float8
                | Type::Oid
                | Type::TimestampTz(_)
                | Type::Interval
                | Type::Inet
        )
    }

    /// The type of the elements of an array or a catalog vector.
    pub fn element(&self) -> Option<&Type> {
        match self {
            Type::Array(element) => Some(element),
            Type::Int2Vector => Some(&Type::Int2),
            Type::OidVector => Some(&Type::Oid),
            _ => None,
        }
    }

    pub fn is_integer(&self) -> bool {
        matches!(self, Type::Int2 | Type::Int4 | Type::Int8)
    }

    pub fn is_string(&self) -> bool {
        matches!(self, Type::Text | Type::Varchar(_) | Type::Char(_) | Type::Name)
    }

    /// Whether values can be compared, sorted, grouped and hashed. `json` cannot.
    pub fn is_ordered(&self) -> bool {
        match self {
            Type::Json | Type::Void => false,
            Type::Array(element) => element.is_ordered(),
            Type::Record(fields) => fields.iter().all(|field| field.ty.is_ordered()),
            _ => true,
        }
    }
}

fn numeric(precision: i64, scale: i64) -> Result<Type> {
    if !(1..=MAX_PRECISION).contains(&precision) {
        return Err(bad_modifier(format!(
            "NUMERIC precision {precision} must be between 1 and {MAX_PRECISION}"
        )));
    }
    if !(-MAX_PRECISION..=MAX_PRECISION).contains(&scale) {
        let range = format!("between -{MAX_PRECISION} and {MAX_PRECISION}");
        return Err(bad_modifier(format!("NUMERIC scale {scale} must be {range}")));
    }
    Ok(Type::Numeric(Some(Digits { precision: precision as u16, scale: scale as i16 })))
}

fn bad_modifier(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

/// As PostgreSQL's `format_type` writes it, which SQL reads back as the same type.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Type::Array(element) => write!(f, "{element}[]"),
            Type::Char(None) => f.write_str("bpchar"),
            Type::Varchar(Some(length)) | Type::Char(Some(length)) => {
                write!(f, "{}({length})", self.entry().sql_name)
            }
            Type::Numeric(Some(Digits { precision, scale })) => write!(f, "numeric({precision},{scale})"),
            Type::Time(Some(digits)) => write!(f, "time({digits}) without time zone"),
            Type::TimeTz(Some(digits)) => write!(f, "time({digits}) with time zone"),
            Type::Timestamp(Some(digits)) => write!(f, "timestamp({digits}) without time zone"),
            Type::TimestampTz(Some(digits)) => write!(f, "timestamp({digits}) with time zone"),
            _ => f.write_str(self.entry().sql_name),
        }
    }
}
