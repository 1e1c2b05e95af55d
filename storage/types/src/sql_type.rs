//! SQL types, and the layout in which a column of each is held.

#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
#[rkyv(serialize_bounds(__S: rkyv::ser::Writer + rkyv::ser::Allocator, __S::Error: rkyv::rancor::Source))]
#[rkyv(deserialize_bounds(__D::Error: rkyv::rancor::Source))]
#[rkyv(bytecheck(bounds(__C: rkyv::validation::ArchiveContext, __C::Error: rkyv::rancor::Source)))]
pub enum Type {
    /// A quoted literal, NULL or parameter whose context has not given it a type. Held as text.
    Unknown,
    Void,
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric(Option<Digits>),
    Text,
    Varchar(Option<u32>),
    /// With a length, values are held without their padding. Without one, they keep their spaces.
    Char(Option<u32>),
    Name,
    /// PostgreSQL's one-byte `"char"`, held as text.
    InternalChar,
    Bytea,
    /// Days since 2000-01-01.
    Date,
    /// Microseconds since midnight, and the declared digits of a second.
    Time(Option<u8>),
    /// Microseconds since 2000-01-01, and the declared digits of a second.
    Timestamp(Option<u8>),
    TimestampTz(Option<u8>),
    Interval,
    Uuid,
    Json,
    Jsonb,
    Oid,
    /// `regclass` and its kin: an oid that reads and prints as the object's name.
    Reg(ObjectKind),
    /// The catalogs' arrays that count from 0 and print with spaces.
    Int2Vector,
    OidVector,
    Array(#[rkyv(omit_bounds)] Box<Type>),
    Record(#[rkyv(omit_bounds)] Vec<RecordField>),
    /// A time and its offset, as `zoned_time` packs them, and the declared digits of a second.
    TimeTz(Option<u8>),
    /// The stored form of a `Network`.
    Inet,
    Cidr,
    /// The name of a cursor.
    RefCursor,
    /// Stands in a function's head for a type that each call chooses.
    Polymorphic(Polymorph),
    /// Held as the list that `Range::encode` makes.
    Range(Subtype),
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Digits {
    pub precision: u16,
    pub scale: i16,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum ObjectKind {
    Class,
    Type,
    Proc,
    Procedure,
    Namespace,
    Role,
}

#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct RecordField {
    pub name: String,
    pub ty: Type,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum Polymorph {
    Element,
    Array,
    NonArray,
    Compatible,
    CompatibleArray,
}

/// What a range is of.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    serde::Serialize,
    serde::Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub enum Subtype {
    Int4,
    Int8,
    Numeric,
    Date,
    Timestamp,
    TimestampTz,
}

/// The Arrow array that holds a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Bool,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    /// Always `Decimal64` at this scale.
    Decimal(i8),
    /// `Decimal64`, `Decimal128` or `BinaryView`, as each batch's values need.
    Numeric,
    /// `IntervalMonthDayNano`, whose third field holds microseconds.
    Interval,
    /// `Utf8View`, or a `UInt16` dictionary of it.
    Text,
    /// `BinaryView`.
    Bytes,
}

impl Type {
    pub fn layout(&self) -> Layout {
        match self {
            Type::Bool => Layout::Bool,
            Type::Int2 => Layout::Int16,
            Type::Int4 | Type::Date => Layout::Int32,
            Type::Int8 | Type::Oid | Type::Reg(_) => Layout::Int64,
            Type::Time(_) | Type::TimeTz(_) | Type::Timestamp(_) | Type::TimestampTz(_) => Layout::Int64,
            Type::Float4 => Layout::Float32,
            Type::Float8 => Layout::Float64,
            Type::Numeric(Some(Digits { precision: ..=18, scale: scale @ 0..=18 })) => {
                Layout::Decimal(*scale as i8)
            }
            Type::Numeric(_) => Layout::Numeric,
            Type::Interval => Layout::Interval,
            Type::Unknown | Type::Void | Type::Text | Type::Varchar(_) | Type::Char(_) => Layout::Text,
            Type::Name | Type::InternalChar | Type::Json | Type::Jsonb => Layout::Text,
            Type::RefCursor | Type::Polymorphic(_) => Layout::Text,
            Type::Bytea | Type::Uuid | Type::Int2Vector | Type::OidVector => Layout::Bytes,
            Type::Array(_) | Type::Record(_) | Type::Range(_) | Type::Inet | Type::Cidr => Layout::Bytes,
        }
    }

    /// Whether a value is a `Value::Bytes`, which sorts and hashes as it is. Others of that layout are lists.
    #[inline]
    pub fn is_plain_bytes(&self) -> bool {
        matches!(self, Type::Bytea | Type::Uuid | Type::Inet | Type::Cidr)
    }

    /// The type of a range's bounds.
    pub fn subtype(&self) -> Option<&'static Type> {
        let Type::Range(subtype) = self else { return None };
        Some(match subtype {
            Subtype::Int4 => &Type::Int4,
            Subtype::Int8 => &Type::Int8,
            Subtype::Numeric => &Type::Numeric(None),
            Subtype::Date => &Type::Date,
            Subtype::Timestamp => &Type::Timestamp(None),
            Subtype::TimestampTz => &Type::TimestampTz(None),
        })
    }

    pub fn array_of(element: Type) -> Type {
        Type::Array(Box::new(element))
    }
}
