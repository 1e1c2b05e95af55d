INSERT INTO sales (id, quantity) VALUES ($1, $2);
-- Rows that are in place do not move.
INSERT INTO refunds SELECT id, customer, 0 FROM sales;
INSERT INTO refunds SELECT customer, id, 0 FROM sales;
UPDATE customers SET age = age + 1 WHERE id = $1;
-- A new distribution key moves the row.
UPDATE sales SET id = id + 1 RETURNING id;
-- Rows that a join has moved go back to be deleted.
DELETE FROM refunds r USING visits v WHERE v.customer = r.customer;
INSERT INTO products VALUES (1, 2) ON CONFLICT (id) DO UPDATE SET brand = excluded.brand;
-- One segment changes a replicated table, and the others follow.
UPDATE regions SET name = random()::text WHERE id = 3;
INSERT INTO events VALUES (1, '2024-02-02');
