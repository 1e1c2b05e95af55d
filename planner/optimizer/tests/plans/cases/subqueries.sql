-- The smaller side is built, also when it is the one that is returned.
SELECT name FROM customers c WHERE age = 30 AND EXISTS (SELECT FROM sales s WHERE s.customer = c.id);
-- Every segment must know whether there is a NULL.
SELECT id FROM sales WHERE id NOT IN (SELECT sale FROM refunds);
-- An uncorrelated value is a parameter.
SELECT id FROM sales WHERE quantity > (SELECT avg(age) FROM customers);
-- An equality needs no domain. Only the groups that a selective outer side can match are made.
SELECT id, (SELECT count(*) FROM sales s WHERE s.product = p.id) FROM products p;
SELECT id, (SELECT count(*) FROM sales s WHERE s.product = p.id) FROM products p WHERE brand = 4;
-- Another comparison needs one.
SELECT id, (SELECT max(age) FROM customers c WHERE c.region < r.id) FROM regions r;
SELECT c.name, last.day FROM customers c,
LATERAL (SELECT day FROM sales s WHERE s.customer = c.id ORDER BY day DESC LIMIT 1) last;
-- A query that is read twice runs once.
WITH totals AS (SELECT customer, sum(quantity) AS total FROM sales GROUP BY 1)
SELECT customer FROM totals WHERE total = (SELECT max(total) FROM totals);
WITH RECURSIVE chain(id) AS (SELECT 1 UNION SELECT p.brand FROM chain JOIN products p USING (id))
SELECT * FROM chain;
-- A shared query computes only what one of its readers wants, and everything if one has no condition.
WITH daily AS (SELECT day, quantity, count(*) AS n FROM sales GROUP BY 1, 2) SELECT * FROM daily a JOIN daily b USING (day) WHERE a.quantity = 1 AND b.quantity = 2 AND a.n > 5;
WITH daily AS (SELECT day, quantity, count(*) AS n FROM sales GROUP BY 1, 2) SELECT * FROM daily a JOIN daily b USING (day) WHERE a.quantity = 1;
