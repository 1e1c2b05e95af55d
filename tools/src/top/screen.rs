//! Draws a view, and keeps what the user has chosen in it.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, TableState, Wrap};
use unicode_width::UnicodeWidthStr;

use super::sample::{Query, View, one_line};

pub struct Screen {
    pub view: View,
    /// The query that `y` will cancel.
    pub doomed: Option<Query>,
    pub message: String,
    selected_pid: Option<u32>,
}

impl Screen {
    pub fn new(view: View) -> Screen {
        Screen { view, doomed: None, message: String::new(), selected_pid: None }
    }

    fn position(&self) -> usize {
        self.view.queries.iter().position(|query| Some(query.pid) == self.selected_pid).unwrap_or(0)
    }

    pub fn selected(&self) -> Option<&Query> {
        self.view.queries.get(self.position())
    }

    pub fn select(&mut self, step: isize) {
        let query = self.view.queries.get(self.position().saturating_add_signed(step));
        self.selected_pid = query.map(|query| query.pid).or(self.selected_pid);
    }

    pub fn draw(&self, frame: &mut Frame) {
        let (view, area) = (&self.view, frame.area());
        let summary = Line::from(view.summary()).bold();
        let mut lines = vec![if view.problems.is_empty() { summary.green() } else { summary.red() }];
        lines.extend(view.problems.iter().map(|problem| Line::from(problem.as_str()).red()));
        // One more than fits exactly, since lines break between words.
        let height: usize =
            lines.iter().map(|line| 1 + line.width() * 9 / 8 / usize::from(area.width.max(1))).sum();
        let heights =
            [(height as u16).min(area.height / 2), (view.segments.len() as u16 + 2).min(area.height / 2)]
                .map(Constraint::Length);
        let [heading, segments, queries, footer] =
            Layout::vertical([heights[0], heights[1], Constraint::Fill(1), Constraint::Length(1)])
                .areas(area);
        frame.render_widget(Paragraph::new(lines).wrap(Wrap { trim: true }), heading);

        let is_down = |at: usize| !view.segments[at].up;
        frame.render_widget(
            table("Segments", &View::SEGMENT_HEADINGS, view.segment_rows(), is_down),
            segments,
        );
        let table = table("Queries", &View::QUERY_HEADINGS, view.query_rows(), |_| false)
            .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, queries, &mut TableState::new().with_selected(self.position()));
        frame.render_widget(self.footer(), footer);
    }

    fn footer(&self) -> Line<'_> {
        match &self.doomed {
            Some(query) => Line::from(format!("y cancels, any other key keeps: {}", one_line(&query.text)))
                .yellow()
                .bold(),
            None if self.message.is_empty() => {
                Line::from("up, down: choose a query   c: cancel it   q: quit").dim()
            }
            None => Line::from(self.message.as_str()),
        }
    }
}

/// Each column is as wide as it needs, and the last takes what is left.
fn table<'a>(
    title: &'a str,
    headings: &[&'a str],
    rows: Vec<Vec<String>>,
    is_bad: impl Fn(usize) -> bool,
) -> Table<'a> {
    let width = |column: usize| {
        rows.iter().map(|row| row[column].width()).fold(headings[column].len(), usize::max) as u16
    };
    let widths: Vec<Constraint> = (0..headings.len() - 1)
        .map(|column| Constraint::Length(width(column)))
        .chain([Constraint::Fill(1)])
        .collect();
    let rows = rows
        .into_iter()
        .enumerate()
        .map(|(at, row)| if is_bad(at) { Row::new(row).red() } else { Row::new(row) });
    let block = Block::new().borders(Borders::TOP).title(title);
    Table::new(rows, widths).header(Row::new(headings.iter().copied()).bold()).block(block)
}
