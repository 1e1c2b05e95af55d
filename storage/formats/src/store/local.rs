//! This machine's file system.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use damson_types::Result;
use glob::{MatchOptions, Pattern};

use super::{Entry, Store, failed, has_wildcards, invalid, is_hidden};
use crate::compression::Stream;
use crate::durable;

pub struct Local;

impl Store for Local {
    fn list(&self, pattern: &str) -> Result<Vec<Entry>> {
        let matching = |pattern: &str| {
            let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
            let paths = glob::glob_with(pattern, options).map_err(invalid)?;
            paths
                .map(|path| path.map_err(|error| failed(pattern, error.into())))
                .collect::<Result<Vec<PathBuf>>>()
        };
        let paths = match fs::metadata(pattern) {
            Ok(found) if found.is_dir() => {
                let all = matching(&format!("{}/**/*", Pattern::escape(pattern.trim_end_matches('/'))))?;
                // The matches may lose a leading `./`.
                let depth = Path::new(pattern).iter().filter(|name| *name != ".").count();
                let is_data = |path: &PathBuf| {
                    let mut names = path.iter().filter(|name| *name != ".").skip(depth);
                    !names.any(|name| is_hidden(&name.to_string_lossy()))
                };
                all.into_iter().filter(is_data).collect()
            }
            Ok(_) => vec![pattern.into()],
            Err(_) if has_wildcards(pattern) => matching(pattern)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(failed(pattern, error)),
        };
        let mut entries = Vec::new();
        for path in paths {
            let path = path
                .into_os_string()
                .into_string()
                .map_err(|path| invalid(format!("{path:?} is not UTF-8")))?;
            match fs::metadata(&path).map_err(|error| failed(&path, error))? {
                found if found.is_file() => entries.push(Entry { path, bytes: Some(found.len()) }),
                found if found.is_dir() => {}
                // Opening a pipe could wait for ever.
                _ => return Err(invalid(format!("{path} is not a regular file"))),
            }
        }
        Ok(entries)
    }

    fn open(&self, path: &str, range: Option<Range<u64>>) -> Result<Stream> {
        let mut file = File::open(path).map_err(|error| failed(path, error))?;
        let Some(range) = range else { return Ok(Box::new(file)) };
        file.seek(SeekFrom::Start(range.start))?;
        Ok(Box::new(file.take(range.end - range.start)))
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let write = || {
            durable::create_private_directory(&std::path::absolute(path)?.with_file_name(""))?;
            durable::write_private(Path::new(path), bytes)
        };
        write().map_err(|error| failed(path, error))
    }
}
