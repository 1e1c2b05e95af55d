//! The settings that exist, and the values that each takes.

use damson_types::{Error, Result, SqlState, Zone};

pub const MAX_CONNECTIONS: usize = 1000;

pub struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
    pub description: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Fixed,
    Bool,
    Real,
    Integer,
    Milliseconds,
    Kilobytes,
    Text,
    /// Names separated by commas.
    Names,
    TimeZone,
    DateStyle,
    Encoding,
    /// The values that we honour, then those of PostgreSQL's that we do not.
    Choice(&'static [&'static str], &'static [&'static str]),
    /// A boolean of which we honour only the default.
    DefaultOnly,
}

/// The settings whose changes are sent to the client.
pub const REPORTED: [&str; 15] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "gp_server_version",
    "gp_server_version_num",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

/// Families of tuning knobs that scripts set. They cannot change an answer, so they are accepted and kept.
const HINT_PREFIXES: [&str; 22] = [
    "enable_",
    "optimizer_",
    "gp_enable_",
    "gp_interconnect_",
    "gp_workfile_",
    "gp_autostats_",
    "gp_hashjoin_",
    "jit_",
    "geqo",
    "parallel_",
    "max_parallel_",
    "min_parallel_",
    "force_parallel_mode",
    "cpu_",
    "hash_mem_multiplier",
    "effective_io_concurrency",
    "recursive_worktable_factor",
    "vacuum_",
    "track_",
    "tcp_keepalives_",
    "default_toast_compression",
    "default_text_search_config",
];

const HINT: &str = "Accepted for compatibility. It has no effect.";
const ISOLATION: Kind =
    Kind::Choice(&["read committed", "read uncommitted", "repeatable read"], &["serializable"]);
const LOCALE: Kind = Kind::Choice(&["C", "en_US.UTF-8"], &[]);
const FLOAT_DIGITS: Kind = Kind::Choice(&["1", "2", "3"], &["0", "-1", "-2", "-3"]);
const INTERVAL_STYLE: Kind = Kind::Choice(&["postgres"], &["postgres_verbose", "sql_standard", "iso_8601"]);
const PLAN_CACHE_MODE: Kind = Kind::Choice(&["auto", "force_generic_plan", "force_custom_plan"], &[]);
const MESSAGE_LEVEL: Kind = Kind::Choice(
    &["debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error"],
    &[],
);

const fn setting(
    name: &'static str,
    default: &'static str,
    kind: Kind,
    description: &'static str,
) -> Definition {
    Definition { name, default, kind, description }
}

#[rustfmt::skip]
pub const DEFINITIONS: &[Definition] = &[
    setting("application_name", "", Kind::Text, "The name shown in pg_stat_activity and the log."),
    setting("array_nulls", "on", Kind::DefaultOnly, "NULL in array input is a null element."),
    setting("block_size", "32768", Kind::Fixed, "The unit of page counts in the catalogs."),
    setting("bytea_output", "hex", Kind::Choice(&["hex"], &["escape"]), "The text form of bytea."),
    setting("check_function_bodies", "on", Kind::Bool, "Checks a function's body when it is created."),
    setting("client_encoding", "UTF8", Kind::Encoding, "The client's character set."),
    setting("client_min_messages", "notice", MESSAGE_LEVEL, "The least severe message sent to the client."),
    setting("constraint_exclusion", "partition", Kind::Text, HINT),
    setting("cpu_tuple_cost", "0.01", Kind::Real, HINT),
    setting("cursor_tuple_fraction", "0.1", Kind::Real, HINT),
    setting("DateStyle", "ISO, MDY", Kind::DateStyle, "The text form of dates."),
    setting("deadlock_timeout", "100ms", Kind::Milliseconds, HINT),
    setting("default_statistics_target", "100", Kind::Integer, HINT),
    setting("default_table_access_method", "heap", Kind::Text, HINT),
    setting("default_tablespace", "", Kind::Text, HINT),
    setting("default_transaction_deferrable", "off", Kind::Bool, HINT),
    setting("default_transaction_isolation", "read committed", ISOLATION, "The isolation level of new transactions."),
    setting("default_transaction_read_only", "off", Kind::Bool, "Whether new transactions are read-only."),
    setting("default_with_oids", "off", Kind::DefaultOnly, "Tables have no oid column."),
    setting("effective_cache_size", "4GB", Kind::Kilobytes, HINT),
    setting("escape_string_warning", "on", Kind::Bool, HINT),
    setting("extra_float_digits", "1", FLOAT_DIGITS, "Floats have the fewest digits that read back exactly."),
    setting("from_collapse_limit", "20", Kind::Integer, HINT),
    setting("fsync", "on", Kind::Fixed, "Commits are always durable."),
    setting("gp_autostats_mode", "none", Kind::Text, "Statistics are gathered on every write, whatever this says."),
    setting("gp_create_table_random_default_distribution", "off", Kind::Bool, HINT),
    setting("gp_default_storage_options", "", Kind::Text, HINT),
    setting("gp_resource_manager", "group", Kind::Fixed, "Resource groups bound queries."),
    setting("gp_role", "dispatch", Kind::Fixed, "Clients reach only the master."),
    setting("gp_select_invisible", "off", Kind::DefaultOnly, "Deleted rows are never shown."),
    setting("gp_server_version", "7.0.0", Kind::Fixed, "The release of Greenplum that this stands in for."),
    setting("gp_server_version_num", "70000", Kind::Fixed, "gp_server_version as a number."),
    setting("gp_session_id", "0", Kind::Fixed, "This session's number."),
    setting("gp_use_legacy_hashops", "off", Kind::Bool, HINT),
    setting("idle_in_transaction_session_timeout", "0", Kind::Milliseconds, "Ends a session that idles this long in a transaction."),
    setting("idle_session_timeout", "0", Kind::Milliseconds, "Ends a session that idles this long."),
    setting("in_hot_standby", "off", Kind::Fixed, "The master always takes writes."),
    setting("integer_datetimes", "on", Kind::Fixed, "Times are whole microseconds."),
    setting("IntervalStyle", "postgres", INTERVAL_STYLE, "The text form of intervals."),
    setting("is_superuser", "off", Kind::Fixed, "Whether the current role is a superuser."),
    setting("jit", "off", Kind::Bool, HINT),
    setting("join_collapse_limit", "20", Kind::Integer, HINT),
    setting("lc_collate", "C", Kind::Fixed, "Text sorts by its bytes."),
    setting("lc_ctype", "C.UTF-8", Kind::Fixed, "Letter case follows Unicode."),
    setting("lc_messages", "C", Kind::Text, HINT),
    setting("lc_monetary", "C", LOCALE, "The locale of money."),
    setting("lc_numeric", "C", LOCALE, "The locale of to_char for numbers."),
    setting("lc_time", "C", LOCALE, "The locale of to_char for times."),
    setting("lock_timeout", "0", Kind::Milliseconds, "Fails a statement that waits this long for a lock."),
    setting("log_min_duration_statement", "-1", Kind::Milliseconds, "Logs statements that take this long. -1 logs none."),
    setting("log_statement", "none", Kind::Choice(&["none"], &["ddl", "mod", "all"]), "See log_min_duration_statement."),
    setting("maintenance_work_mem", "64MB", Kind::Kilobytes, HINT),
    setting("max_connections", "1000", Kind::Fixed, "The most sessions at once."),
    setting("max_function_args", "100", Kind::Fixed, "The most arguments of a function."),
    setting("max_identifier_length", "63", Kind::Fixed, "The longest name, in bytes."),
    setting("max_index_keys", "32", Kind::Fixed, "The most columns of an index."),
    setting("max_prepared_transactions", "0", Kind::Fixed, "PREPARE TRANSACTION is not offered."),
    setting("max_statement_mem", "2000MB", Kind::Kilobytes, HINT),
    setting("memory_spill_ratio", "0", Kind::Integer, HINT),
    setting("optimizer", "off", Kind::Bool, HINT),
    setting("password_encryption", "scram-sha-256", Kind::Choice(&["scram-sha-256"], &["md5"]), "How passwords are kept."),
    setting("plan_cache_mode", "auto", PLAN_CACHE_MODE, "Whether a prepared statement is planned once or each time."),
    setting("quote_all_identifiers", "off", Kind::DefaultOnly, "Names are quoted only where they must be."),
    setting("random_page_cost", "4", Kind::Real, HINT),
    setting("role", "none", Kind::Text, "The role whose privileges apply."),
    setting("row_security", "on", Kind::Bool, HINT),
    setting("search_path", "\"$user\", public", Kind::Names, "The schemas in which names are looked for."),
    setting("seq_page_cost", "1", Kind::Real, HINT),
    setting("server_encoding", "UTF8", Kind::Fixed, "The character set of stored text."),
    setting("server_version", "15.0", Kind::Fixed, "The release of PostgreSQL whose SQL this follows."),
    setting("server_version_num", "150000", Kind::Fixed, "server_version as a number."),
    setting("session_authorization", "", Kind::Text, "The session's user."),
    setting("session_replication_role", "origin", Kind::Text, HINT),
    setting("standard_conforming_strings", "on", Kind::DefaultOnly, "A backslash in a plain string is a backslash."),
    setting("statement_mem", "125MB", Kind::Kilobytes, "Memory comes from the segment's budget, whatever this says."),
    setting("statement_timeout", "0", Kind::Milliseconds, "Cancels a statement that runs this long."),
    setting("synchronize_seqscans", "on", Kind::Bool, HINT),
    setting("synchronous_commit", "on", Kind::Text, "Commits are always durable, whatever this says."),
    setting("tcp_keepalives_idle", "60", Kind::Integer, HINT),
    setting("temp_buffers", "8MB", Kind::Kilobytes, HINT),
    setting("temp_tablespaces", "", Kind::Text, HINT),
    setting("TimeZone", "UTC", Kind::TimeZone, "The zone in which times are read and shown."),
    setting("transaction_deferrable", "off", Kind::Bool, HINT),
    setting("transaction_isolation", "read committed", ISOLATION, "This transaction's isolation level."),
    setting("transaction_read_only", "off", Kind::Bool, "Whether this transaction is read-only."),
    setting("transform_null_equals", "off", Kind::DefaultOnly, "x = NULL is NULL."),
    setting("work_mem", "32MB", Kind::Kilobytes, "Memory comes from the segment's budget, whatever this says."),
    setting("xmloption", "content", Kind::Text, HINT),
];

const TIME_UNITS: [(&str, f64); 6] =
    [("d", 864e5), ("h", 36e5), ("min", 6e4), ("s", 1e3), ("ms", 1.0), ("us", 1e-3)];
const MEMORY_UNITS: [(&str, f64); 5] =
    [("TB", 1073741824.0), ("GB", 1048576.0), ("MB", 1024.0), ("kB", 1.0), ("B", 1.0 / 1024.0)];

pub fn find(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
}

/// For a lower-case name with no definition, what `SHOW` gives before any `SET`.
pub fn hint_default(name: &str) -> Option<&'static str> {
    let is_switch = name.contains("enable_");
    HINT_PREFIXES.iter().any(|prefix| name.starts_with(prefix)).then_some(if is_switch { "on" } else { "" })
}

impl Definition {
    /// Checks a value, and returns it as `SHOW` gives it.
    pub fn normalise(&self, value: &str) -> Result<String> {
        let name = self.name;
        let invalid = || {
            Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("invalid value for parameter \"{name}\": \"{value}\""),
            )
        };
        let unsupported = || Error::unsupported(format!("{name} = '{value}'"));
        let matches = |choice: &&&str| choice.eq_ignore_ascii_case(value);
        let switch = || boolean(value).map(|on| if on { "on" } else { "off" }).ok_or_else(invalid);
        let least = if self.default == "-1" { -1 } else { 0 };
        let with_unit =
            |units| quantity(value, units).filter(|&count| count >= least).map(|count| show(count, units));
        match self.kind {
            Kind::Fixed => Err(Error::new(
                SqlState::CANT_CHANGE_RUNTIME_PARAM,
                format!("parameter \"{name}\" cannot be changed"),
            )),
            Kind::Bool => switch().map(String::from),
            Kind::DefaultOnly if switch()? == self.default => Ok(self.default.into()),
            Kind::DefaultOnly => Err(unsupported()),
            Kind::Real => value.parse::<f64>().map(|number| number.to_string()).map_err(|_| invalid()),
            Kind::Integer => value.parse::<i32>().map(|number| number.to_string()).map_err(|_| invalid()),
            Kind::Milliseconds => with_unit(&TIME_UNITS).ok_or_else(invalid),
            Kind::Kilobytes => with_unit(&MEMORY_UNITS).ok_or_else(invalid),
            Kind::Text => Ok(value.into()),
            Kind::Names => names(value).map(|_| value.into()).ok_or_else(invalid),
            Kind::TimeZone => Ok(Zone::named(value)?.name().into()),
            Kind::DateStyle => {
                let honoured = ["iso", "mdy", "us", "noneuro", "noneuropean", "default"];
                let others = ["sql", "postgres", "german", "dmy", "ymd", "euro", "european"];
                let words = names(value).ok_or_else(invalid)?;
                match words.iter().find(|word| !honoured.contains(&word.as_str())) {
                    None => Ok(self.default.into()),
                    Some(word) if others.contains(&word.as_str()) => Err(unsupported()),
                    Some(_) => Err(invalid()),
                }
            }
            Kind::Encoding => match value.replace(['-', '_', '\''], "").to_ascii_uppercase().as_str() {
                "UTF8" | "UNICODE" => Ok("UTF8".into()),
                "SQLASCII" => Ok("SQL_ASCII".into()),
                _ => Err(unsupported().hint("Use UTF8. For a file, COPY has the ENCODING option.")),
            },
            Kind::Choice(_, others) if others.iter().any(|choice| matches(&choice)) => Err(unsupported()),
            Kind::Choice(honoured, _) => {
                let hint = || invalid().hint(format!("Available values: {}.", honoured.join(", ")));
                honoured.iter().find(matches).map(|choice| choice.to_string()).ok_or_else(hint)
            }
        }
    }

    /// The `setting`, `unit` and `vartype` columns of `pg_settings`, for a value as `SHOW` gives it.
    pub fn describe(&self, value: &str) -> (String, Option<&'static str>, &'static str) {
        let count = |units| quantity(value, units).unwrap_or_default().to_string();
        match self.kind {
            Kind::Milliseconds => (count(&TIME_UNITS), Some("ms"), "integer"),
            Kind::Kilobytes => (count(&MEMORY_UNITS), Some("kB"), "integer"),
            Kind::Bool | Kind::DefaultOnly => (value.into(), None, "bool"),
            Kind::Integer => (value.into(), None, "integer"),
            Kind::Real => (value.into(), None, "real"),
            Kind::Choice(..) => (value.into(), None, "enum"),
            _ => (value.into(), None, "string"),
        }
    }
}

fn boolean(value: &str) -> Option<bool> {
    let value = value.to_ascii_lowercase();
    let starts = |words: [&str; 2]| !value.is_empty() && words.iter().any(|word| word.starts_with(&value));
    match value.as_str() {
        "on" | "1" => Some(true),
        "off" | "of" | "0" => Some(false),
        _ if starts(["true", "yes"]) => Some(true),
        _ => starts(["false", "no"]).then_some(false),
    }
}

pub fn milliseconds(value: &str) -> Option<u64> {
    quantity(value, &TIME_UNITS)?.try_into().ok()
}

fn quantity(value: &str, units: &[(&str, f64)]) -> Option<i64> {
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let size = if unit.is_empty() { 1.0 } else { units.iter().find(|(name, _)| *name == unit.trim_end())?.1 };
    let count = (number.trim().parse::<f64>().ok()? * size).round_ties_even();
    (count.abs() <= f64::from(i32::MAX)).then_some(count as i64)
}

/// In the largest unit that divides it.
fn show(count: i64, units: &[(&str, f64)]) -> String {
    match units.iter().find(|(_, size)| count > 0 && count as f64 % size == 0.0) {
        Some((unit, size)) => format!("{}{unit}", count as f64 / size),
        None => count.to_string(),
    }
}

/// Splits a list of names, folding those that have no quotes to lower case.
pub fn names(list: &str) -> Option<Vec<String>> {
    let (mut names, mut rest) = (vec![], list.trim());
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some(quoted) = rest.strip_prefix('"') {
                let part;
                (part, rest) = quoted.split_once('"')?;
                name.extend([part, if rest.starts_with('"') { "\"" } else { "" }]);
            }
        } else {
            let end = rest.find(|c: char| c == ',' || c.is_whitespace()).unwrap_or(rest.len());
            (name, rest) = ((end > 0).then(|| rest[..end].to_ascii_lowercase())?, &rest[end..]);
        }
        names.push(name);
        if !rest.is_empty() {
            rest = Some(rest.trim_start().strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_shown_as_postgresql_shows_them() {
        let cases = [
            ("statement_timeout", "60000", Ok("1min")),
            ("statement_timeout", "1.5 s", Ok("1500ms")),
            ("statement_timeout", "-1", Err("22023")),
            ("work_mem", "2048MB", Ok("2GB")),
            ("work_mem", "2 parsecs", Err("22023")),
            ("optimizer", "T", Ok("on")),
            ("datestyle", "iso", Ok("ISO, MDY")),
            ("datestyle", "ISO, DMY", Err("0A000")),
            ("default_transaction_isolation", "SERIALIZABLE", Err("0A000")),
            ("server_version", "16", Err("55P02")),
        ];
        for (name, value, expected) in cases {
            let result = find(name).unwrap().normalise(value);
            assert_eq!(result.as_deref().map_err(|error| error.state.as_str()), expected, "{name} = {value}");
        }
    }

    #[test]
    fn lists_of_names() {
        assert_eq!(names(r#""$user", Public ,"a""b, c""#).unwrap(), ["$user", "public", "a\"b, c"]);
        assert_eq!([names("a,"), names("a b"), names("\"a"), names(",a")], [None, None, None, None]);
    }
}
