-- A fixed distribution key goes to one segment, also as a parameter of a wider type.
SELECT * FROM sales WHERE id = 7;
SELECT name FROM customers WHERE id = $1::bigint;
-- Another column does not.
SELECT id FROM sales WHERE customer = 7;
-- One copy of a replicated table is read.
SELECT * FROM regions;
-- An index serves a narrow range, and not a wide one.
SELECT name FROM customers WHERE id BETWEEN 10 AND 20;
SELECT name FROM customers WHERE id > 10;
-- Casts move from columns to constants.
SELECT id FROM sales WHERE day < DATE '2002-01-01' + INTERVAL '36 hours' AND quantity > 2.5;
-- Partitions are pruned by their key alone.
SELECT id FROM events WHERE day >= '2024-02-10';
SELECT id FROM events WHERE id > 5;
SELECT id FROM sales WHERE 1 = 0;
-- Each segment sorts and cuts its own rows.
SELECT id FROM sales ORDER BY quantity DESC LIMIT 5 OFFSET 2;
SELECT id FROM sales UNION ALL SELECT id FROM regions;
