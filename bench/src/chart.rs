//! Draws reports as an SVG bar chart: for each suite, each engine's time relative to the first.

use crate::report::Report;

const WIDTH: usize = 720;
const LABELS_WIDTH: usize = 110;
const LONGEST_BAR: f64 = 430.0;
const LINE_HEIGHT: usize = 26;

pub fn svg(reports: &[Report]) -> String {
    let ratios = reports.iter().flat_map(|report| &report.engines).filter_map(|engine| engine.time_ratio);
    let unit = LONGEST_BAR / ratios.fold(1.0, f64::max);
    let mut y = LINE_HEIGHT;
    let mut body = text(12, y, "bold", "Query time, geometric mean (shorter is better)");
    for report in reports {
        y += LINE_HEIGHT * 3 / 2;
        body += &text(12, y, "bold", &format!("{}, scale {}", report.suite, report.scale));
        for (at, engine) in report.engines.iter().enumerate() {
            let Some(ratio) = engine.time_ratio else { continue };
            y += LINE_HEIGHT;
            let (length, fill) = ((ratio * unit) as usize, if at == 0 { "#6b2d6b" } else { "#a9adb3" });
            body += &text(12, y, "normal", &engine.name);
            body += &format!(
                "<rect x='{LABELS_WIDTH}' y='{}' width='{length}' height='18' fill='{fill}'/>\n",
                y - 14
            );
            let label = format!("{ratio:.2}× ({:.2} s in all)", engine.total_ms / 1e3);
            body += &text(LABELS_WIDTH + length + 8, y, "normal", &label);
        }
    }
    y += LINE_HEIGHT * 3 / 2;
    body += &text(12, y, "normal", reports.first().map_or("", |report| &report.hardware));
    let height = y + LINE_HEIGHT / 2;
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{height}' font-family='sans-serif' \
         font-size='14'>\n<rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n"
    )
}

fn text(x: usize, y: usize, weight: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x='{x}' y='{y}' font-weight='{weight}'>{words}</text>\n")
}
