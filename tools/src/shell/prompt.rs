//! The interactive shell: line editing, history and completion.

use std::env;

use anyhow::Result;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use tokio_postgres::error::ErrorPosition;

use super::statements::Statements;
use super::{Lines, Shell};
use crate::client::{Client, describe, server_error};
use crate::target::Target;

const HISTORY_FILE: &str = ".damson_history";
const HISTORY_ENTRIES: usize = 1000;

const KEYWORDS: &str = "ALTER ANALYZE BEGIN BETWEEN COLUMN COMMIT COPY CREATE DELETE DISTINCT DISTRIBUTED DROP EXCEPT \
    EXISTS EXPLAIN FROM GRANT GROUP HAVING INDEX INSERT INTERSECT INTO JOIN LEFT LIMIT ORDER PARTITION RANDOMLY \
    REPLICATED RETURNING ROLLBACK SCHEMA SELECT SHOW TABLE TRUNCATE UNION UPDATE VALUES VIEW WHERE WITH";

type Prompt = Editor<Words, FileHistory>;

/// The names of tables and columns, as they were when the shell last changed any.
struct Words(Vec<String>);

impl Words {
    fn fetch(client: &Client) -> Words {
        let names = "SELECT relname FROM pg_catalog.pg_class UNION SELECT attname FROM pg_catalog.pg_attribute \
            ORDER BY 1 LIMIT 50000";
        // Completion is a convenience, and the query fails inside an aborted transaction.
        Words(client.column(names).unwrap_or_default())
    }
}

impl Completer for Words {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let start =
            line[..cursor].trim_end_matches(|letter: char| letter.is_alphanumeric() || letter == '_').len();
        let typed = &line[start..cursor];
        let is_lower = typed.starts_with(char::is_lowercase);
        let keywords =
            KEYWORDS.split(' ').map(|word| if is_lower { word.to_lowercase() } else { word.to_owned() });
        Ok((start, keywords.chain(self.0.iter().cloned()).filter(|word| word.starts_with(typed)).collect()))
    }
}

impl rustyline::hint::Hinter for Words {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Words {}
impl rustyline::validate::Validator for Words {}
impl rustyline::Helper for Words {}

impl Lines for Prompt {
    fn read(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        match self.readline(">> ") {
            Ok(text) => line.extend(text.bytes().chain([b'\n'])),
            Err(ReadlineError::Eof) => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        Ok(true)
    }
}

pub fn run(shell: &mut Shell, target: &Target) -> Result<()> {
    let config =
        Config::builder().completion_type(CompletionType::List).max_history_size(HISTORY_ENTRIES)?.build();
    let mut prompt = Prompt::with_config(config)?;
    let history = env::home_dir().map(|home| home.join(HISTORY_FILE));
    if let Some(path) = history.as_ref().filter(|path| path.exists()) {
        prompt.load_history(path)?;
    }
    prompt.set_helper(Some(Words::fetch(&shell.client)));
    println!("End a statement with a semicolon. \\? lists the shell's commands, and \\q quits.");
    let mut statements = Statements::default();
    while !shell.has_quit {
        match prompt.readline(if statements.is_pending() { "damson-> " } else { "damson=> " }) {
            Ok(line) if !statements.is_pending() && ["quit", "exit"].contains(&line.trim()) => break,
            Ok(line) => {
                // A paste has several lines.
                let complete: Vec<String> =
                    (line + "\n").split_inclusive('\n').flat_map(|line| statements.push(line)).collect();
                for statement in complete {
                    enter(statement.trim(), shell, &mut prompt, target)?;
                }
            }
            Err(ReadlineError::Interrupted) => statements = Statements::default(),
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(history.map_or(Ok(()), |path| prompt.append_history(&path))?)
}

fn enter(statement: &str, shell: &mut Shell, prompt: &mut Prompt, target: &Target) -> Result<()> {
    let lower = statement.to_lowercase();
    if !lower.contains("password") {
        prompt.add_history_entry(statement)?;
    }
    match shell.execute(statement, prompt) {
        Ok(()) if ["create", "alter", "drop"].iter().any(|word| lower.starts_with(word)) => {
            prompt.set_helper(Some(Words::fetch(&shell.client)));
        }
        Ok(()) => {}
        Err(error) => eprintln!("{}{}", describe(&error), pointer(statement, &error).unwrap_or_default()),
    }
    if shell.client.postgres.is_closed() {
        shell.client = target.connect()?;
        eprintln!("The connection was lost, with any open transaction. This is a new one.");
    }
    Ok(())
}

/// The line of the statement that the error is in, with a mark under the place.
fn pointer(statement: &str, error: &anyhow::Error) -> Option<String> {
    let ErrorPosition::Original(position) = server_error(error)?.position()? else { return None };
    let (at, _) = statement
        .char_indices()
        .nth((*position as usize).checked_sub(1)?)
        .filter(|_| !statement.starts_with('\\'))?;
    let start = statement[..at].rfind('\n').map_or(0, |end| end + 1);
    Some(format!(
        "\n  {}\n  {}^",
        statement[start..].lines().next()?,
        " ".repeat(statement[start..at].chars().count())
    ))
}
