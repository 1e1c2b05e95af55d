//! Reads cases in the form that the top of `cases.sql` describes.

use anyhow::{Context, Result};

pub struct Case<'a> {
    pub name: &'a str,
    size: usize,
    preparation: &'a str,
    timed: &'a str,
}

/// Gives series of cases that share a database.
pub fn parse(text: &str) -> Result<Vec<Vec<Case<'_>>>> {
    let mut series: Vec<Vec<Case>> = Vec::new();
    for written in text.split("-- case: ").skip(1) {
        let (heading, body) = written.split_once('\n').context("a case has no statements")?;
        let malformed = || format!("the case \"{heading}\" needs a size and a `-- timed` line");
        let ((name, size), (preparation, timed)) =
            heading.rsplit_once(", ").zip(body.split_once("-- timed\n")).with_context(malformed)?;
        let size = size.parse().with_context(malformed)?;
        let case = Case { name: name.trim_start_matches('+'), size, preparation, timed };
        match series.last_mut().filter(|_| name.starts_with('+')) {
            Some(earlier) => earlier.push(case),
            None => series.push(vec![case]),
        }
    }
    Ok(series)
}

impl Case<'_> {
    pub fn size_at(&self, scale: f64) -> usize {
        (self.size as f64 * scale).round().max(1.0) as usize
    }

    pub fn preparation(&self, size: usize) -> String {
        expand(self.preparation, size)
    }

    pub fn timed(&self, size: usize) -> String {
        expand(self.timed, size)
    }

    /// Whether it has backslash commands.
    pub fn is_for_psql(&self) -> bool {
        self.timed.contains('\\')
    }

    pub fn is_batch(&self) -> bool {
        self.timed.contains('?')
    }
}

fn expand(template: &str, size: usize) -> String {
    let template = template.replace('@', &size.to_string());
    let (mut text, mut rest) = (String::new(), template.as_str());
    while let Some((before, after)) = rest.split_once("[[")
        && let Some((repeated, after)) = after.split_once("]]")
    {
        let (item, separator) = repeated.rsplit_once('|').unwrap_or((repeated, ""));
        text += before;
        for number in 1..=size {
            text += &item.replace('#', &number.to_string());
            text += if number < size { separator } else { "" };
        }
        rest = after;
    }
    text + rest
}
