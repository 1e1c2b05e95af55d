//! A web log: one wide table of page views, with skewed strings of high cardinality.

use jiff::SignedDuration;
use jiff::civil::date;
use rand::RngExt;

use super::sampling::{Cents, OrNull, Word, attribute, favoured, fields, skewed, zipf};
use super::{Random, Schema, Suite, Table, named_queries, scaled};

const DAYS: u64 = 30;
const COUNTRIES: &[&str] = &[
    "US", "DE", "IN", "GB", "BR", "FR", "JP", "CA", "ES", "IT", "NL", "PL", "SE", "AU", "MX", "KR", "TR",
    "ID", "NG", "ZA", "AR", "CH", "NO", "FI", "PT",
];
const BROWSERS: &[&str] = &["Chrome", "Safari", "Firefox", "Edge", "Opera", "Samsung Internet", "Vivaldi"];
const SYSTEMS: &[&str] = &["Android", "Windows", "iOS", "macOS", "Linux", "ChromeOS"];
const SECTIONS: &[&str] =
    &["news", "shop", "video", "forum", "sport", "search", "help", "account", "checkout"];
const CAMPAIGNS: &[&str] = &["newsletter", "spring_sale", "retargeting", "partner", "launch", "podcast"];

pub fn suite(scale: f64) -> Suite {
    let schema = Schema {
        name: "page_views",
        columns: "view_id bigint, viewed_at timestamp, view_date date, site_id integer, user_id bigint, \
            session_id bigint, client_ip text, url text, title text, referrer text, search_phrase text, \
            user_agent text, browser text, os text, is_mobile boolean, country text, city text, \
            screen_width smallint, status smallint, bytes_sent integer, load_ms integer, \
            seconds_on_page integer, campaign text, revenue numeric(10,2)",
        distributed_by: Some("view_id"),
        sorted_by: "viewed_at",
        nullable: &["seconds_on_page", "campaign"],
        few_values: &["browser", "os", "country", "campaign"],
        ..Schema::default()
    };
    let rows = scaled(5_000_000, scale);
    let table = Table::seeded(schema, rows, move |row, random, out| write_view(row, rows, random, out));
    Suite { name: "weblog", scale, tables: vec![table], queries: named_queries(include_str!("weblog.sql")) }
}

fn write_view(row: u64, rows: u64, random: &mut Random, out: &mut String) {
    let second = row * DAYS * 86_400 / rows;
    let time = date(2025, 3, 1).at(0, 0, 0, 0) + SignedDuration::from_secs(second as i64);
    let user = skewed(random, rows / 5);
    let page =
        if random.random_bool(0.7) { zipf(random, rows / 2) } else { random.random_range(0..rows / 2) };
    let (ids, address) = (attribute(user, 0) >> 8, attribute(user / 2, 1).to_le_bytes());
    let session = attribute(user, second / 21_600) >> 8;
    fields!(
        out,
        row + 1,
        format_args!("{} {}", time.date(), time.time()),
        time.date(),
        site(page),
        ids,
        session
    );
    fields!(out, "", format_args!("{}.{}.{}.{}", address[0], address[1], address[2], address[3]));
    let title = [2, 3, 4, 5].map(|which| Word(attribute(page / 2, which) % (30 << (2 * which))));
    fields!(out, "", url(page), format_args!("{} {} {} - {}", title[0], title[1], title[2], title[3]));
    let (referrer, phrase) = origin(random, rows);
    fields!(out, "", referrer, phrase);
    write_device(user, out);
    write_measures(random, out);
}

fn site(page: u64) -> u64 {
    (2_000f64.powf((attribute(page, 0) % 100_000) as f64 / 100_000.0)) as u64
}

fn url(page: u64) -> String {
    let (section, slug) = (favoured(SECTIONS, attribute(page, 1)), Word(attribute(page, 6) % 50_000));
    let url = format!("https://www.{}.example/{section}/{slug}-{}", Word(site(page)), Word(page));
    match attribute(page, 7) % 4 {
        0 => format!("{url}?ref={}&page={}", Word(attribute(page, 8) % 500), page % 20),
        _ => url,
    }
}

/// The referrer and the search phrase, which are often empty.
fn origin(random: &mut Random, rows: u64) -> (String, String) {
    match random.random_range(0..100) {
        0..15 => {
            let search = zipf(random, rows / 4);
            let words = (0..=attribute(search, 0) % 3).map(|word| Word(attribute(search, word + 1) % 20_000));
            let phrase = words.map(|word| word.to_string()).collect::<Vec<_>>().join(" ");
            (format!("https://search.example/?q={}", phrase.replace(' ', "+")), phrase)
        }
        15..70 => (url(zipf(random, rows / 2)), String::new()),
        _ => (String::new(), String::new()),
    }
}

fn write_device(user: u64, out: &mut String) {
    let (browser, system) = (favoured(BROWSERS, attribute(user, 2)), favoured(SYSTEMS, attribute(user, 3)));
    let (version, build) = (100 + attribute(user, 4) % 30, attribute(user, 5) % 40);
    let is_mobile = matches!(system, "Android" | "iOS");
    let widths = if is_mobile { [360, 390, 412, 430] } else { [1366, 1440, 1920, 2560] };
    let city = Word(attribute(user, 7) % (1 + attribute(user, 8) % 20_000));
    fields!(out, "", format_args!("Mozilla/5.0 ({system}) AppleWebKit/537.36 {browser}/{version}.0.{build}"));
    fields!(out, "", browser, system, is_mobile, favoured(COUNTRIES, attribute(user, 6)), city);
    fields!(out, "", widths[attribute(user, 9) as usize % 4]);
}

fn write_measures(random: &mut Random, out: &mut String) {
    let status = match random.random_range(0..1000) {
        0..900 => 200,
        900..950 => 304,
        950..970 => 301,
        970..995 => 404,
        _ => 500,
    };
    let seconds = random.random_bool(0.8).then(|| zipf(random, 1_800));
    let campaign = random.random_bool(0.06).then(|| favoured(CAMPAIGNS, random.random()));
    let revenue = if random.random_bool(0.02) { 99 + skewed(random, 50_000) } else { 0 };
    fields!(out, "", status, 300 + skewed(random, 900_000), 20 + skewed(random, 6_000));
    fields!(out, "", OrNull(seconds), OrNull(campaign), Cents(revenue as i64));
}
