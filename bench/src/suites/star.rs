//! A retailer's star schema: store sales, web sales and returns around five dimensions.

use jiff::ToSpan;
use jiff::civil::date;
use rand::RngExt;

use super::sampling::{Cents, OrNull, Word, attribute, favoured, fields, skewed};
use super::{Random, Schema, Suite, Table, named_queries, scaled};

const DAYS: u64 = 1826;
const CITIES: u64 = 1_000;
const STORES: u64 = 200;
const PROMOTIONS: u64 = 500;
const LINES_PER_TICKET: u64 = 4;
const CATEGORIES: &[&str] =
    &["Grocery", "Home", "Electronics", "Clothing", "Sports", "Books", "Toys", "Garden", "Beauty", "Music"];
const REGIONS: &[&str] = &["North", "South", "East", "West", "Central"];
const SEGMENTS: &[&str] = &["Consumer", "Family", "Student", "Business", "Retired"];
const COLORS: &[&str] =
    &["black", "white", "grey", "blue", "red", "green", "brown", "yellow", "pink", "plum"];
const MEDIA: &[&str] = &["mail", "web", "radio", "television", "press"];
const REASONS: &[&str] = &["wrong size", "changed mind", "damaged", "late", "not as described", "duplicate"];

#[derive(Clone, Copy)]
struct Sizes {
    products: u64,
    shoppers: u64,
    store_sales: u64,
    web_sales: u64,
}

pub fn suite(scale: f64) -> Suite {
    let sizes = Sizes {
        products: scaled(50_000, scale.sqrt()),
        shoppers: scaled(300_000, scale),
        store_sales: scaled(5_000_000, scale),
        web_sales: scaled(1_500_000, scale),
    };
    let tables = vec![
        days(),
        cities(),
        stores(),
        promotions(),
        products(sizes),
        shoppers(sizes),
        store_sales(sizes),
        store_returns(sizes),
        web_sales(sizes),
    ];
    Suite { name: "star", scale, tables, queries: named_queries(include_str!("star.sql")) }
}

/// A replicated table whose first column is its key.
fn dimension(name: &'static str, columns: &'static str, few_values: &'static [&'static str]) -> Schema {
    let key = columns.split(' ').next().expect("a table has columns");
    Schema { name, columns, sorted_by: key, few_values, ..Schema::default() }
}

fn days() -> Table {
    let columns = "d_key integer, d_date date, d_year integer, d_quarter integer, d_month integer, \
        d_week integer, d_weekday integer";
    Table::seeded(dimension("dim_day", columns, &[]), DAYS, |key, _, out| {
        let day = date(2020, 1, 1) + (key as i64).days();
        let weekday = day.weekday().to_monday_one_offset();
        fields!(out, key, day, day.year(), (day.month() + 2) / 3, day.month(), (key + 2) / 7, weekday);
    })
}

fn cities() -> Table {
    let columns = "ci_key integer, ci_name varchar(30), ci_state varchar(30), ci_region varchar(10)";
    Table::seeded(dimension("dim_city", columns, &["ci_state", "ci_region"]), CITIES, |key, _, out| {
        let state = attribute(key, 0) % 50;
        fields!(out, key, Word(1_000 + key), Word(state), REGIONS[state as usize % REGIONS.len()]);
    })
}

fn stores() -> Table {
    let columns = "st_key integer, st_name varchar(30), st_city integer, st_floor_space integer";
    Table::seeded(dimension("dim_store", columns, &[]), STORES, |key, random, out| {
        fields!(out, key, Word(5_000 + key), skewed(random, CITIES), random.random_range(200..9_000));
    })
}

fn promotions() -> Table {
    let columns = "pr_key integer, pr_name varchar(30), pr_medium varchar(12), pr_cost numeric(12,2)";
    Table::seeded(dimension("dim_promotion", columns, &["pr_medium"]), PROMOTIONS, |key, random, out| {
        let cost = Cents(random.random_range(10_000..5_000_000));
        fields!(out, key, Word(9_000 + key), favoured(MEDIA, random.random()), cost);
    })
}

fn products(sizes: Sizes) -> Table {
    let columns = "p_key integer, p_name varchar(60), p_brand varchar(30), p_class varchar(30), \
        p_category varchar(20), p_color varchar(10), p_price numeric(9,2)";
    let schema = dimension("dim_product", columns, &["p_brand", "p_class", "p_category", "p_color"]);
    Table::seeded(Schema { distributed_by: Some("p_key"), ..schema }, sizes.products, |key, random, out| {
        // A brand belongs to one class, and a class to one category.
        let brand = skewed(random, 800);
        let (class, color) = (brand % 100, favoured(COLORS, random.random()));
        fields!(
            out,
            key,
            format_args!("{} {color} {}", Word(brand), Word(key)),
            Word(brand),
            Word(700 + class)
        );
        fields!(out, "", CATEGORIES[class as usize % CATEGORIES.len()], color, Cents(price(key)));
    })
}

fn shoppers(sizes: Sizes) -> Table {
    let columns = "sh_key integer, sh_name varchar(50), sh_email varchar(60), sh_city integer, \
        sh_segment varchar(10), sh_birth_year integer, sh_income integer";
    let schema = dimension("dim_shopper", columns, &["sh_segment"]);
    Table::seeded(Schema { distributed_by: Some("sh_key"), ..schema }, sizes.shoppers, |key, random, out| {
        let (first, last) = (Word(skewed(random, 2_000)), Word(skewed(random, 30_000)));
        fields!(out, key, format_args!("{first} {last}"), format_args!("{first}.{key}@mail.example"));
        fields!(out, "", skewed(random, CITIES), favoured(SEGMENTS, random.random()));
        fields!(out, "", random.random_range(1940..2006), 15_000 + skewed(random, 200) * 1_000);
    })
}

fn price(product: u64) -> i64 {
    99 + (attribute(product, 0) % (1 + attribute(product, 1) % 40_000)) as i64
}

/// A number below `count` that `id` decides, skewed towards a few that are scattered over the range.
fn popular(id: u64, which: u64, count: u64) -> u64 {
    let fraction = (attribute(id, which) >> 11) as f64 / (1u64 << 53) as f64;
    (fraction * fraction * count as f64) as u64 * 7_919 % count
}

/// What a line of a ticket says about its sale. Returns derive the same from the line's number.
struct Sale {
    ticket: u64,
    day: u64,
    shopper: u64,
    product: u64,
}

impl Sale {
    fn of(line: u64, lines: u64, channel: u64, sizes: Sizes) -> Sale {
        let ticket = line / LINES_PER_TICKET;
        Sale {
            ticket,
            day: ticket * LINES_PER_TICKET * DAYS / lines,
            shopper: popular(ticket, channel, sizes.shoppers),
            product: popular(line, channel + 2, sizes.products),
        }
    }

    /// The promotion, quantity, discount, amount and profit.
    fn write_measures(&self, random: &mut Random, out: &mut String) {
        let promotion = random.random_bool(0.3).then(|| skewed(random, PROMOTIONS));
        let quantity = 1 + skewed(random, 12) as i64;
        let list = quantity * price(self.product);
        let discount = promotion.map_or(0, |_| list * random.random_range(5..40) / 100);
        let profit = list - discount - list * random.random_range(55..90) / 100;
        fields!(out, "", OrNull(promotion), quantity, Cents(discount), Cents(list - discount), Cents(profit));
    }
}

fn store_sales(sizes: Sizes) -> Table {
    let schema = Schema {
        name: "fact_store_sales",
        columns: "ss_ticket bigint, ss_line integer, ss_day integer, ss_store integer, ss_shopper integer, \
            ss_product integer, ss_promotion integer, ss_quantity integer, ss_discount numeric(12,2), \
            ss_amount numeric(12,2), ss_profit numeric(12,2)",
        distributed_by: Some("ss_ticket"),
        sorted_by: "ss_day",
        nullable: &["ss_shopper", "ss_promotion"],
        ..Schema::default()
    };
    Table::seeded(schema, sizes.store_sales, move |line, random, out| {
        let sale = Sale::of(line, sizes.store_sales, 0, sizes);
        let shopper = OrNull((!attribute(sale.ticket, 5).is_multiple_of(10)).then_some(sale.shopper));
        let store = popular(sale.ticket, 4, STORES);
        fields!(out, sale.ticket, line % LINES_PER_TICKET, sale.day, store, shopper, sale.product);
        sale.write_measures(random, out);
    })
}

fn store_returns(sizes: Sizes) -> Table {
    let schema = Schema {
        name: "fact_store_returns",
        columns: "sr_ticket bigint, sr_line integer, sr_day integer, sr_product integer, \
            sr_reason varchar(20), sr_refund numeric(12,2)",
        distributed_by: Some("sr_ticket"),
        sorted_by: "sr_ticket",
        few_values: &["sr_reason"],
        ..Schema::default()
    };
    Table::seeded(schema, sizes.store_sales / 10, move |row, random, out| {
        let line = row * 10 + random.random_range(0..10);
        let sale = Sale::of(line, sizes.store_sales, 0, sizes);
        let day = (sale.day + skewed(random, 90)).min(DAYS - 1);
        let (reason, refund) = (favoured(REASONS, random.random()), Cents(price(sale.product)));
        fields!(out, sale.ticket, line % LINES_PER_TICKET, day, sale.product, reason, refund);
    })
}

fn web_sales(sizes: Sizes) -> Table {
    let schema = Schema {
        name: "fact_web_sales",
        columns: "ws_order bigint, ws_day integer, ws_ship_day integer, ws_shopper integer, \
            ws_product integer, ws_promotion integer, ws_quantity integer, ws_discount numeric(12,2), \
            ws_amount numeric(12,2), ws_profit numeric(12,2)",
        distributed_by: Some("ws_order"),
        sorted_by: "ws_day",
        nullable: &["ws_promotion"],
        ..Schema::default()
    };
    Table::seeded(schema, sizes.web_sales, move |line, random, out| {
        let sale = Sale::of(line, sizes.web_sales, 1, sizes);
        let shipped = (sale.day + skewed(random, 20)).min(DAYS - 1);
        fields!(out, sale.ticket, sale.day, shipped, sale.shopper, sale.product);
        sale.write_measures(random, out);
    })
}
