-- Each query reads the same in Damson and DuckDB, which gets macros for the few functions that it names otherwise.

-- name: integer_math
SELECT sum(abs(amount - 500000)), sum(amount & 255), max(greatest(amount, kind)) FROM samples;

-- name: float_rounding
SELECT sum(floor(ratio)), sum(ceil(ratio)), sum(sqrt(ratio)) FROM samples;

-- name: float_logarithms
SELECT sum(ln(ratio)), sum(exp(ratio / 1000)), sum(power(ratio, 1.5)) FROM samples;

-- name: trigonometry
SELECT sum(abs(sin(ratio))), sum(atan2(ratio, 2)) FROM samples;

-- name: decimal_rounding
SELECT sum(round(price, 1)), sum(floor(price)), sum(abs(price)) FROM samples;

-- name: decimal_division
SELECT round(sum(price / amount)) FROM samples;

-- name: number_casts
SELECT sum(price::integer), sum(amount::numeric(12,2)), sum(price::float8), sum(ratio::bigint) FROM samples;

-- name: float_to_decimal
SELECT sum(ratio::numeric(12,2)) FROM samples;

-- name: numbers_to_text
SELECT max(amount::text), max(price::text) FROM samples;

-- name: text_to_numbers
SELECT sum(digits::integer), sum(digits::numeric(12,2)) FROM samples;

-- name: times_to_text
SELECT max(seen::text), max(born::text) FROM samples;

-- name: text_to_times
SELECT max(day_text::timestamp) FROM samples;

-- name: length
SELECT sum(length(phrase)), sum(length(code)) FROM samples;

-- name: case
SELECT max(upper(phrase)), max(upper(code)) FROM samples;

-- name: substring
SELECT max(substring(phrase, 5, 8)), max(left(code, 3)), max(right(phrase, 4)) FROM samples;

-- name: trim_and_pad
SELECT max(rtrim(phrase, '0123')), max(lpad(code, 20, '*')) FROM samples;

-- name: concatenation
SELECT max(code || '-' || digits), max(concat(phrase, amount)) FROM samples;

-- name: search
SELECT sum(strpos(phrase, 'order')), max(split_part(phrase, ',', 2)) FROM samples;

-- name: replace
SELECT max(replace(phrase, 'order', 'item')), max(translate(code, 'aeiou', 'AEI')), max(reverse(code))
FROM samples;

-- name: hashes
SELECT max(md5(phrase)) FROM samples;

-- name: bytes
SELECT sum(octet_length(code::bytea || digits::bytea)), count(*) FILTER (WHERE code::bytea < digits::bytea) FROM samples;

-- name: uuids
SELECT max(md5(code)::uuid::text) FROM samples;

-- name: like
SELECT count(*) FILTER (WHERE phrase LIKE '%ko%,order 1%'), count(*) FILTER (WHERE phrase ILIKE '%ORDER 12%') FROM samples;

-- name: regex_test
SELECT count(*) FILTER (WHERE regexp_like(phrase, 'k[a-z]+,[a-z]*o,')) FROM samples;

-- name: regex_extract
SELECT max(regexp_substr(phrase, '[0-9]+')) FROM samples;

-- name: regex_replace
SELECT max(regexp_replace(phrase, '([a-z]+),([a-z]+)', '\2 \1')) FROM samples;

-- name: regex_branches
SELECT max(regexp_replace(phrase, '^(?:The |A )?([a-z]+),(.*),(order|item) .*$', '\3 \1')) FROM samples;

-- name: extract_date
SELECT sum(extract(year FROM born)), sum(extract(month FROM born)), sum(extract(dow FROM born)) FROM samples;

-- name: extract_time
SELECT sum(extract(year FROM seen)), sum(extract(hour FROM seen)), sum(extract(week FROM seen)) FROM samples;

-- name: date_trunc
SELECT max(date_trunc('month', seen)), max(date_trunc('hour', seen)), max(seen::date) FROM samples;

-- name: date_arithmetic
SELECT max(born + kind), sum(born - DATE '2015-01-01'), max(seen + INTERVAL '1 month 2 hours') FROM samples;

-- name: intervals
SELECT sum(extract(day FROM seen - TIMESTAMP '2015-01-01')), sum(extract(year FROM age(seen, TIMESTAMP '2001-02-03')))
FROM samples;

-- name: time_zones
SELECT max(seen AT TIME ZONE 'UTC' AT TIME ZONE 'America/New_York') FROM samples;

-- name: instants
SELECT max(extract(hour FROM seen::timestamptz + INTERVAL '1 day')), max(date_trunc('day', seen::timestamptz)::timestamp)
FROM samples;

-- name: times_of_day
SELECT max(seen::time + INTERVAL '90 minutes'), sum(extract(minute FROM seen::time)) FROM samples;

-- name: to_char
SELECT max(to_char(seen, 'YYYY-MM-DD HH24:MI')) FROM samples;

-- name: to_date
SELECT max(to_date(day_text, 'YYYY-MM-DD HH24:MI:SS')) FROM samples;

-- name: array_building
SELECT sum(array_length(string_to_array(phrase, ','), 1)), sum((ARRAY[kind, amount, 7])[2]) FROM samples;

-- name: array_search
SELECT count(*) FILTER (WHERE 7 = ANY (array_append(ARRAY[amount], kind))), count(*) FILTER (WHERE ARRAY[kind, amount] @> ARRAY[7])
FROM samples;

-- name: json_reading
SELECT sum((document ->> 'id')::integer), max(document -> 'user' ->> 'name') FROM samples;

-- name: jsonb_reading
SELECT sum((document::jsonb ->> 'id')::integer) FROM samples;

-- name: json_building
SELECT sum(json_array_length(to_json(ARRAY[kind, amount]))) FROM samples;

-- name: variance
SELECT stddev(ratio), var_pop(amount), corr(ratio, amount) + 1 FROM samples;

-- name: percentiles
SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY ratio), percentile_disc(0.5) WITHIN GROUP (ORDER BY amount)
FROM samples;

-- name: mode
SELECT mode() WITHIN GROUP (ORDER BY least(kind, 90)) FROM samples;

-- name: approximate_percentile
SELECT round(approx_quantile(ratio, 0.5) / 100) FROM samples;

-- name: approximate_count
SELECT approx_count_distinct(code) > 1000 FROM samples;

-- name: bits_and_truths
SELECT bit_xor(amount), bool_and(amount > kind) FROM samples;

-- name: collecting
SELECT sum(length(joined)), sum(array_length(listed, 1))
FROM (SELECT string_agg(code, ',') AS joined, array_agg(amount) AS listed FROM samples GROUP BY kind) AS kinds;

-- name: unnest
SELECT max(part) FROM (SELECT unnest(string_to_array(phrase, ',')) AS part FROM samples) AS parts;
