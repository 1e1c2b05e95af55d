SELECT avg(quantity) FROM sales;
SELECT customer, sum(quantity) FROM sales GROUP BY customer;
-- Groups by the distribution key are already together.
SELECT sale, sum(amount) FROM refunds GROUP BY sale;
-- But not when an outer join may have made that key NULL.
SELECT r.sale, count(*) FROM sales s LEFT JOIN refunds r ON r.sale = s.id GROUP BY r.sale;
SELECT count(DISTINCT customer) FROM sales;
SELECT count(DISTINCT customer), count(DISTINCT product) FROM sales;
-- A primary key stands for its table's other columns.
SELECT c.id, c.name, count(*) FROM customers c JOIN regions r ON r.id = c.region GROUP BY 1, 2;
-- Rows are added up before a join that keeps them all, and not before a selective one.
SELECT p.brand, sum(s.quantity) FROM sales s JOIN products p ON p.id = s.product GROUP BY 1;
SELECT p.brand, sum(s.quantity) FROM sales s JOIN products p ON p.id = s.product WHERE p.id < 3 GROUP BY 1;
SELECT product, quantity, count(*) FROM sales GROUP BY ROLLUP (product, quantity);
-- A window over all rows runs on a segment, not on the master.
SELECT rank() OVER (PARTITION BY customer ORDER BY day), rank() OVER (ORDER BY day) FROM sales;
-- Rows that cannot lead their partitions are dropped: before the motion if partitions are large, and else after it.
SELECT DISTINCT ON (product) id FROM sales ORDER BY product, day DESC;
SELECT * FROM (SELECT id, rank() OVER (PARTITION BY customer ORDER BY day) AS r FROM sales) s WHERE r <= 3;
-- But not if another function needs them.
SELECT * FROM (SELECT rank() OVER w AS r, lead(id) OVER w FROM sales WINDOW w AS (PARTITION BY product ORDER BY day)) s WHERE r = 1;
-- Nor if an argument could fail for a row that the join drops.
SELECT p.brand, sum(s.id / s.quantity) FROM sales s JOIN products p ON p.id = s.product GROUP BY 1;
-- Names are fetched for the groups of a join, not for its rows. Few names are as cheap as numbers.
SELECT c.name, sum(s.quantity + r.amount::numeric) FROM sales s JOIN refunds r ON r.sale = s.id JOIN customers c ON c.id = s.customer GROUP BY 1;
SELECT g.name, sum(s.quantity + r.amount::numeric) FROM sales s JOIN refunds r ON r.sale = s.id JOIN regions g ON g.id = s.quantity GROUP BY 1;
-- A window is computed only for the partitions that a selective table wants.
SELECT l.id FROM customers c JOIN (SELECT id, customer, rank() OVER (PARTITION BY customer ORDER BY day) AS r FROM sales) l ON l.customer = c.id WHERE c.age = 30 AND r = 1;
