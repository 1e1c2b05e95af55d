//! Costs, in nanoseconds on the busiest process. Widths are in units of one number.

/// Starting a slice on its gang, and waiting for its end.
pub const SLICE: f64 = 20_000.0;
/// Reading a value for a scan's filter, or testing it against a join's filter.
pub const TEST: f64 = 0.5;
/// Decoding or copying a value.
pub const COPY: f64 = 0.7;
pub const INDEX_ROW: f64 = 150.0;
pub const NESTED_LOOP_PAIR: f64 = 3.0;
/// How much worse it is to work on the master, which all sessions share.
pub const MASTER_PENALTY: f64 = 4.0;
/// The most rows that the master should sort, group or join if a segment could.
pub const LIGHT_ROWS: f64 = 5_000.0;

pub fn motion(rows: f64, width: f64) -> f64 {
    SLICE + rows * (4.0 + width)
}

/// From 0 for a table that fits the cache to 1 for one that is far larger.
fn cache_misses(entries: f64) -> f64 {
    entries / (entries + 100_000.0)
}

pub fn build(rows: f64, width: f64) -> f64 {
    rows * (8.0 + 20.0 * cache_misses(rows) + width * COPY)
}

pub fn probe(rows: f64, build_rows: f64) -> f64 {
    rows * (2.0 + 6.0 * cache_misses(build_rows))
}

pub fn aggregate(rows: f64, groups: f64, keys: usize, calls: usize) -> f64 {
    let per_row = 1.5 * keys as f64 + calls as f64;
    rows * per_row * (1.0 + 2.0 * cache_misses(groups)) + groups * 15.0
}

pub fn sort(rows: f64) -> f64 {
    rows * (10.0 + 2.0 * rows.max(1.0).log2())
}

/// Choosing a row's segment with an expression.
pub const SKEW_ROUTING: f64 = 10.0;

/// The share of the rows that the busiest of some processes gets. Past twice the mean it counts double, because
/// all the work above suffers too.
pub fn busiest_share(hot_share: f64, processes: f64) -> f64 {
    let share = hot_share + (1.0 - hot_share) / processes;
    if share * processes > 2.0 { 2.0 * share } else { share }
}
