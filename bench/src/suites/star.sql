-- Each query orders its rows totally, and reads the same in every engine.

-- name: brand_month
SELECT d_year, p_brand, sum(ss_amount) AS sales
FROM fact_store_sales JOIN dim_day ON ss_day = d_key JOIN dim_product ON ss_product = p_key
WHERE p_category = 'Electronics' AND d_month = 11
GROUP BY d_year, p_brand ORDER BY d_year, sales DESC, p_brand LIMIT 100;

-- name: region_flow
SELECT home.ci_region AS from_region, shop.ci_region AS to_region, d_year, sum(ss_amount) AS sales
FROM fact_store_sales
JOIN dim_shopper ON ss_shopper = sh_key JOIN dim_city home ON sh_city = home.ci_key
JOIN dim_store ON ss_store = st_key JOIN dim_city shop ON st_city = shop.ci_key JOIN dim_day ON ss_day = d_key
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- name: eight_tables
SELECT shop.ci_state AS state, p_class, pr_medium, count(*) AS lines, sum(ss_profit) AS profit
FROM fact_store_sales, dim_day, dim_product, dim_promotion, dim_shopper, dim_city home, dim_store, dim_city shop
WHERE ss_day = d_key AND ss_product = p_key AND ss_promotion = pr_key AND ss_shopper = sh_key
  AND sh_city = home.ci_key AND ss_store = st_key AND st_city = shop.ci_key
  AND d_year IN (2022, 2023) AND p_category IN ('Home', 'Garden') AND sh_segment = 'Family'
  AND home.ci_region <> shop.ci_region
GROUP BY 1, 2, 3 ORDER BY profit DESC, 1, 2, 3 LIMIT 100;

-- name: either_or
SELECT avg(ss_quantity), avg(ss_amount), sum(ss_profit)
FROM fact_store_sales JOIN dim_shopper ON ss_shopper = sh_key JOIN dim_city ON sh_city = ci_key
WHERE (sh_segment = 'Student' AND ci_region = 'North' AND ss_amount BETWEEN 10 AND 100)
   OR (sh_segment = 'Retired' AND ci_region IN ('South', 'West') AND ss_amount BETWEEN 50 AND 300)
   OR (sh_income > 180000 AND ss_profit < 0);

-- name: return_rates
SELECT p_category, count(*) AS lines, count(sr_ticket) AS returned, sum(ss_amount - coalesce(sr_refund, 0)) AS net
FROM fact_store_sales
LEFT JOIN fact_store_returns ON ss_ticket = sr_ticket AND ss_line = sr_line
JOIN dim_product ON ss_product = p_key
GROUP BY p_category ORDER BY p_category;

-- name: return_delays
SELECT st_name, sum(CASE WHEN sr_day - ss_day <= 7 THEN 1 ELSE 0 END) AS in_a_week,
       sum(CASE WHEN sr_day - ss_day BETWEEN 8 AND 30 THEN 1 ELSE 0 END) AS in_a_month,
       sum(CASE WHEN sr_day - ss_day > 30 THEN 1 ELSE 0 END) AS later
FROM fact_store_sales JOIN fact_store_returns ON ss_ticket = sr_ticket AND ss_line = sr_line
JOIN dim_store ON ss_store = st_key JOIN dim_day ON sr_day = d_key
WHERE d_year = 2023 GROUP BY st_name ORDER BY st_name;

-- name: baskets
SELECT pa.p_category AS one, pb.p_category AS other, count(*) AS together
FROM fact_store_sales a JOIN fact_store_sales b ON a.ss_ticket = b.ss_ticket AND a.ss_line < b.ss_line
JOIN dim_product pa ON a.ss_product = pa.p_key JOIN dim_product pb ON b.ss_product = pb.p_key
JOIN dim_day ON a.ss_day = d_key
WHERE d_year = 2024 GROUP BY 1, 2 ORDER BY together DESC, 1, 2 LIMIT 20;

-- name: both_channels
SELECT p_category, count(*) AS pairs, sum(ws_amount) AS web, sum(ss_amount) AS store
FROM fact_web_sales JOIN fact_store_sales ON ws_shopper = ss_shopper AND ws_product = ss_product
JOIN dim_product ON ws_product = p_key
WHERE ws_day > ss_day GROUP BY p_category ORDER BY p_category;

-- name: rollup_products
SELECT p_category, p_class, p_brand, sum(ss_amount) AS sales, avg(ss_quantity) AS quantity
FROM fact_store_sales JOIN dim_product ON ss_product = p_key
GROUP BY ROLLUP (p_category, p_class, p_brand)
ORDER BY p_category NULLS FIRST, p_class NULLS FIRST, p_brand NULLS FIRST;

-- name: cube
SELECT d_year, sh_segment, ci_region, count(*) AS lines, sum(ws_profit) AS profit
FROM fact_web_sales JOIN dim_day ON ws_day = d_key JOIN dim_shopper ON ws_shopper = sh_key
JOIN dim_city ON sh_city = ci_key
GROUP BY CUBE (d_year, sh_segment, ci_region)
ORDER BY d_year NULLS FIRST, sh_segment NULLS FIRST, ci_region NULLS FIRST;

-- name: channel_rollup
SELECT channel, d_year, d_quarter, sum(amount) AS sales, sum(profit) AS earned
FROM (SELECT 'store' AS channel, ss_day AS day_key, ss_amount AS amount, ss_profit AS profit FROM fact_store_sales
      UNION ALL SELECT 'web', ws_day, ws_amount, ws_profit FROM fact_web_sales
      UNION ALL SELECT 'returns', sr_day, -sr_refund, -sr_refund FROM fact_store_returns) AS facts
JOIN dim_day ON day_key = d_key
GROUP BY ROLLUP (channel, d_year, d_quarter)
ORDER BY channel NULLS FIRST, d_year NULLS FIRST, d_quarter NULLS FIRST;

-- name: top_per_store
SELECT ss_store, ss_product, sales, place
FROM (SELECT ss_store, ss_product, sum(ss_amount) AS sales,
             rank() OVER (PARTITION BY ss_store ORDER BY sum(ss_amount) DESC) AS place
      FROM fact_store_sales GROUP BY ss_store, ss_product) AS ranked
WHERE place <= 3 ORDER BY ss_store, place, ss_product;

-- name: class_share
SELECT p_category, p_class, sum(ws_amount) AS sales,
       CAST(sum(ws_amount) AS double precision)
         / CAST(sum(sum(ws_amount)) OVER (PARTITION BY p_category) AS double precision) AS part
FROM fact_web_sales JOIN dim_product ON ws_product = p_key JOIN dim_day ON ws_day = d_key
WHERE d_date BETWEEN DATE '2023-02-01' AND DATE '2023-07-31'
GROUP BY p_category, p_class ORDER BY p_category, p_class;

-- name: moving_average
SELECT ss_store, ss_day, sales, week, running
FROM (SELECT ss_store, ss_day, sales,
             avg(sales) OVER (PARTITION BY ss_store ORDER BY ss_day ROWS BETWEEN 6 PRECEDING AND CURRENT ROW) AS week,
             sum(sales) OVER (PARTITION BY ss_store ORDER BY ss_day) AS running
      FROM (SELECT ss_store, ss_day, sum(ss_amount) AS sales FROM fact_store_sales GROUP BY 1, 2) AS daily) AS w
ORDER BY sales DESC, ss_store, ss_day LIMIT 100;

-- name: visit_gaps
SELECT gap, count(*) AS visits
FROM (SELECT ss_day - lag(ss_day, 1, ss_day) OVER (PARTITION BY ss_shopper ORDER BY ss_ticket) AS gap
      FROM fact_store_sales WHERE ss_line = 0 AND ss_shopper IS NOT NULL) AS gaps
GROUP BY gap ORDER BY gap LIMIT 100;

-- name: last_purchase
SELECT p_category, count(*) AS shoppers, sum(ws_amount) AS sales
FROM (SELECT ws_product, ws_amount,
             row_number() OVER (PARTITION BY ws_shopper ORDER BY ws_order DESC, ws_product, ws_amount) AS recency
      FROM fact_web_sales) AS latest
JOIN dim_product ON ws_product = p_key WHERE recency = 1 GROUP BY p_category ORDER BY p_category;

-- name: intersect
SELECT count(*) FROM (
  SELECT sh_name, d_week FROM fact_store_sales JOIN dim_shopper ON ss_shopper = sh_key JOIN dim_day ON ss_day = d_key
  WHERE d_year = 2022
  INTERSECT
  SELECT sh_name, d_week FROM fact_web_sales JOIN dim_shopper ON ws_shopper = sh_key JOIN dim_day ON ws_day = d_key
  WHERE d_year = 2022) AS shared;

-- name: except
SELECT count(*) FROM (
  SELECT ws_shopper, ws_product FROM fact_web_sales
  EXCEPT
  SELECT ss_shopper, ss_product FROM fact_store_sales WHERE ss_shopper IS NOT NULL) AS web_only;

-- name: union
SELECT count(*) FROM (
  SELECT ss_product, ss_day FROM fact_store_sales WHERE ss_promotion IS NOT NULL
  UNION
  SELECT ws_product, ws_day FROM fact_web_sales) AS sold;

-- name: year_on_year
WITH yearly AS (
  SELECT ss_shopper AS shopper, d_year AS sold_in, sum(ss_amount) AS sales
  FROM fact_store_sales JOIN dim_day ON ss_day = d_key WHERE d_year IN (2022, 2023) GROUP BY 1, 2)
SELECT sh_key, sh_name, sh_email, later.sales - earlier.sales AS growth
FROM yearly earlier JOIN yearly later ON earlier.shopper = later.shopper JOIN dim_shopper ON later.shopper = sh_key
WHERE earlier.sold_in = 2022 AND later.sold_in = 2023 AND later.sales > 2 * earlier.sales
ORDER BY growth DESC, sh_key LIMIT 100;

-- name: full_join
SELECT count(*) FILTER (WHERE web.product IS NULL) AS store_only,
       count(*) FILTER (WHERE store.product IS NULL) AS web_only,
       count(*) FILTER (WHERE web.sold > store.sold) AS web_ahead
FROM (SELECT ss_product AS product, d_month AS sold_in, sum(ss_quantity) AS sold
      FROM fact_store_sales JOIN dim_day ON ss_day = d_key GROUP BY 1, 2) AS store
FULL JOIN (SELECT ws_product AS product, d_month AS sold_in, sum(ws_quantity) AS sold
           FROM fact_web_sales JOIN dim_day ON ws_day = d_key GROUP BY 1, 2) AS web
ON store.product = web.product AND store.sold_in = web.sold_in;

-- name: lapsed
SELECT sh_segment, ci_region, count(*) AS shoppers, avg(sh_income) AS income
FROM dim_shopper JOIN dim_city ON sh_city = ci_key
WHERE EXISTS (SELECT 1 FROM fact_store_sales JOIN dim_day ON ss_day = d_key WHERE ss_shopper = sh_key AND d_year = 2021)
  AND NOT EXISTS (SELECT 1 FROM fact_web_sales WHERE ws_shopper = sh_key AND ws_day > 1000)
GROUP BY sh_segment, ci_region ORDER BY sh_segment, ci_region;

-- name: big_tickets
SELECT sh_name, ss_ticket, total
FROM (SELECT ss_ticket, ss_shopper, sum(ss_amount) AS total FROM fact_store_sales
      GROUP BY ss_ticket, ss_shopper HAVING sum(ss_quantity) >= 36) AS tickets
JOIN dim_shopper ON ss_shopper = sh_key ORDER BY total DESC, ss_ticket LIMIT 100;
