//! The shell's own commands, named as in psql.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use damson_types::text::quote_literal;

use super::output::Format;
use super::statements::{Kind, outer_tokens};
use super::{Data, Lines, Shell};

const HELP: &str = r"\d [TABLE]   list tables and views, or one's columns
\dt \dv \di  list tables, views or indexes
\dn \du \l   list schemas, roles or databases
\copy ...    COPY from or to a file on this machine
\i FILE      run a file
\csv  \x     switch to CSV, or to a line for each value, and back
\timing      show how long statements take, or stop
\q           quit";

pub fn run(shell: &mut Shell, line: &str, input: &mut dyn Lines) -> Result<()> {
    let line = line.trim_end_matches(';');
    let (command, argument) = line.split_once(char::is_whitespace).map_or((line, ""), |(a, b)| (a, b.trim()));
    ensure!(
        shell.restriction.is_none() || command == "\\unrestrict",
        "{command} is not allowed after \\restrict"
    );
    let switched = |is_on: bool| match argument {
        "" => Ok(!is_on),
        "on" | "off" => Ok(argument == "on"),
        _ => bail!("{command} takes on or off"),
    };
    let format =
        |format| switched(shell.format == format).map(|is_on| if is_on { format } else { Format::Table });
    match command {
        "\\q" | "\\quit" => shell.has_quit = true,
        "\\?" | "\\h" | "\\help" => println!("{HELP}"),
        "\\timing" => shell.timing = switched(shell.timing)?,
        "\\x" => shell.format = format(Format::Expanded)?,
        "\\csv" => shell.format = format(Format::Csv)?,
        "\\i" => shell.include(Path::new(argument.trim_matches('\'')))?,
        // pg_dump writes these, so that psql runs no command that a dumped name holds.
        "\\restrict" => shell.restriction = Some(argument.to_owned()),
        "\\unrestrict" if shell.restriction.as_deref() == Some(argument) => shell.restriction = None,
        "\\copy" => copy(shell, &line[1..], input)?,
        _ => shell.execute(&listing(command, argument)?, input)?,
    }
    Ok(())
}

fn listing(command: &str, argument: &str) -> Result<String> {
    let relations = |kinds: &str| {
        format!(
            "SELECT nspname AS schema, relname AS name, \
               CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'i' THEN 'index' \
                 WHEN 'S' THEN 'sequence' WHEN 'f' THEN 'external table' ELSE 'table' END AS type \
             FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace \
             WHERE relkind IN ({kinds}) AND nspname NOT IN ('pg_catalog', 'information_schema', 'gp_toolkit') \
             ORDER BY 1, 2"
        )
    };
    Ok(match (command.trim_end_matches('+'), argument) {
        ("\\d", "") => relations("'r', 'p', 'v', 'm', 'f', 'S'"),
        ("\\dt", "") => relations("'r', 'p'"),
        ("\\dv", "") => relations("'v', 'm'"),
        ("\\di", "") => relations("'i'"),
        ("\\d", table) => format!(
            "SELECT attname AS \"column\", format_type(atttypid, atttypmod) AS type, \
               CASE WHEN attnotnull THEN 'not null' END AS nullable, pg_get_expr(adbin, adrelid) AS \"default\" \
             FROM pg_catalog.pg_attribute LEFT JOIN pg_catalog.pg_attrdef ON adrelid = attrelid AND adnum = attnum \
             WHERE attrelid = {}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
            quote_literal(table)
        ),
        ("\\dn", "") => "SELECT nspname AS schema FROM pg_catalog.pg_namespace ORDER BY 1".to_owned(),
        ("\\du", "") => {
            "SELECT rolname AS role, rolsuper AS superuser FROM pg_catalog.pg_roles ORDER BY 1".to_owned()
        }
        ("\\l", "") => "SELECT datname AS database FROM pg_catalog.pg_database ORDER BY 1".to_owned(),
        _ => bail!("unknown command {command} {argument}: \\? lists the commands"),
    })
}

/// Puts the client's stream in the place of the file's name.
fn copy(shell: &mut Shell, statement: &str, input: &mut dyn Lines) -> Result<()> {
    if matches!(Kind::of(statement), Kind::CopyIn | Kind::CopyOut) {
        return shell.execute(statement, input);
    }
    let is = |token: &std::ops::Range<usize>, word| statement[token.clone()].eq_ignore_ascii_case(word);
    let direction = outer_tokens(statement).find(|token| is(token, "from") || is(token, "to"));
    let direction = direction.context("write \\copy TABLE FROM 'FILE', or TO 'FILE'")?;
    let (head, rest) = (&statement[..direction.end], statement[direction.end..].trim_start());
    let (path, options) = match rest.strip_prefix('\'') {
        Some(quoted) => quoted.split_once('\'').context("the file's name has no closing quote")?,
        None => rest.split_once(' ').unwrap_or((rest, "")),
    };
    if is(&direction, "from") {
        let file = File::open(path).with_context(|| path.to_owned())?;
        return shell.execute(&format!("{head} STDIN {options}"), &mut Data(BufReader::new(file)));
    }
    let mut file = BufWriter::new(File::create(path).with_context(|| path.to_owned())?);
    shell.copy_out(&format!("{head} STDOUT {options}"), &mut file)?;
    Ok(file.flush()?)
}
