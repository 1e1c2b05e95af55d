-- Each query orders its rows totally, and reads the same in every engine.

-- name: totals
SELECT count(*), sum(bytes_sent), avg(load_ms), min(viewed_at), max(viewed_at) FROM page_views WHERE status <> 304;

-- name: users
SELECT count(DISTINCT user_id) FROM page_views;

-- name: distinct_urls
SELECT count(DISTINCT url) FROM page_views;

-- name: distinct_many
SELECT count(DISTINCT search_phrase), count(DISTINCT client_ip), count(DISTINCT city) FROM page_views;

-- name: countries
SELECT country, count(*) AS views, count(DISTINCT user_id) AS users, sum(revenue) AS earned
FROM page_views GROUP BY country ORDER BY users DESC, country;

-- name: devices
SELECT browser, os, screen_width, count(*) AS views, avg(seconds_on_page) AS seconds, max(load_ms) AS slowest
FROM page_views GROUP BY browser, os, screen_width ORDER BY browser, os, screen_width;

-- name: top_users
SELECT user_id, count(*) AS views FROM page_views GROUP BY user_id ORDER BY views DESC, user_id LIMIT 10;

-- name: top_urls
SELECT url, count(*) AS views FROM page_views GROUP BY url ORDER BY views DESC, url LIMIT 10;

-- name: top_phrases
SELECT search_phrase, count(*) AS views, count(DISTINCT user_id) AS users
FROM page_views WHERE search_phrase <> '' GROUP BY search_phrase ORDER BY users DESC, search_phrase LIMIT 10;

-- name: user_phrases
SELECT user_id, search_phrase, count(*) AS views
FROM page_views GROUP BY user_id, search_phrase ORDER BY views DESC, user_id, search_phrase LIMIT 10;

-- name: sessions
SELECT session_id, client_ip, count(*) AS views, sum(bytes_sent) AS sent, avg(load_ms) AS load_time
FROM page_views GROUP BY session_id, client_ip ORDER BY views DESC, session_id LIMIT 10;

-- name: one_user
SELECT view_id, url, viewed_at FROM page_views
WHERE user_id = (SELECT user_id FROM page_views WHERE view_id = 777) ORDER BY view_id LIMIT 50;

-- name: like_count
SELECT count(*) FROM page_views WHERE url LIKE '%gorsa%';

-- name: like_groups
SELECT search_phrase, min(url) AS first_url, min(title) AS first_title, count(*) AS views
FROM page_views WHERE title LIKE '%ren%' AND url NOT LIKE '%/shop/%' AND search_phrase <> ''
GROUP BY search_phrase ORDER BY views DESC, search_phrase LIMIT 10;

-- name: like_rows
SELECT view_id, viewed_at, user_id, client_ip, url, title, referrer, user_agent, country, city, status, revenue
FROM page_views WHERE url LIKE '%/checkout/%ref=%' ORDER BY load_ms DESC, view_id LIMIT 10;

-- name: ilike
SELECT os, count(*) AS views FROM page_views WHERE user_agent ILIKE '%firefox/12%' GROUP BY os ORDER BY os;

-- name: first_phrases
SELECT search_phrase, view_id FROM page_views WHERE search_phrase <> '' ORDER BY search_phrase, view_id LIMIT 10;

-- name: url_lengths
SELECT site_id, avg(length(url)) AS url_length, count(*) AS views
FROM page_views GROUP BY site_id HAVING count(*) > 100 ORDER BY views DESC, site_id LIMIT 25;

-- name: referrer_hosts
SELECT substring(referrer FROM 9 FOR position('.example' IN referrer) - 9) AS host, count(*) AS views,
       min(referrer) AS sample
FROM page_views WHERE referrer <> '' GROUP BY 1 ORDER BY views DESC, host LIMIT 25;

-- name: hourly
SELECT date_trunc('hour', viewed_at) AS bucket, count(*) AS views,
       sum(CASE WHEN status >= 400 THEN 1 ELSE 0 END) AS errors, avg(load_ms) AS load_time
FROM page_views GROUP BY 1 ORDER BY 1;

-- name: minutes
SELECT date_trunc('minute', viewed_at) AS bucket, count(*) AS views
FROM page_views WHERE view_date BETWEEN DATE '2025-03-14' AND DATE '2025-03-15' AND NOT is_mobile
GROUP BY 1 ORDER BY 1 LIMIT 10 OFFSET 100;

-- name: daily_users
SELECT view_date, count(DISTINCT user_id) AS users, count(DISTINCT session_id) AS visits
FROM page_views GROUP BY view_date ORDER BY view_date;

-- name: site_week
SELECT title, count(*) AS views FROM page_views
WHERE site_id = 1 AND view_date >= DATE '2025-03-10' AND view_date < DATE '2025-03-17' AND status = 200
GROUP BY title ORDER BY views DESC, title LIMIT 10;

-- name: paths
SELECT CASE WHEN search_phrase = '' THEN referrer ELSE 'search' END AS origin, url, count(*) AS views
FROM page_views WHERE view_date >= DATE '2025-03-24' AND status IN (200, 304)
GROUP BY 1, 2 ORDER BY views DESC, origin, url LIMIT 10 OFFSET 100;

-- name: campaigns
SELECT coalesce(campaign, 'none') AS source, extract(hour FROM viewed_at) AS hour_of_day, sum(revenue) AS earned,
       count(*) FILTER (WHERE revenue > 0) AS purchases
FROM page_views GROUP BY 1, 2 ORDER BY 1, 2;

-- name: session_depth
SELECT depth, count(*) AS visits
FROM (SELECT session_id, count(*) AS depth FROM page_views GROUP BY session_id) AS s
GROUP BY depth ORDER BY depth;

-- name: many_rows
SELECT view_id, viewed_at, client_ip, url, load_ms FROM page_views WHERE status = 404 ORDER BY load_ms, view_id;
