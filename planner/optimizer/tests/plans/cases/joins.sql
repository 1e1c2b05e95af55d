-- Tables that are distributed by the join key move nothing, whatever their integer types.
SELECT s.day, r.amount FROM sales s JOIN refunds r ON r.sale = s.id;
-- A small side is broadcast.
SELECT s.id FROM sales s JOIN products p ON p.id = s.product WHERE p.brand = 3;
-- Large sides are redistributed.
SELECT v.page, r.amount FROM visits v JOIN refunds r ON r.customer = v.customer;
SELECT c.name, r.name FROM customers c JOIN regions r ON r.id = c.region;
-- A replicated table on a preserved side is not joined copy by copy.
SELECT r.name, c.name FROM regions r LEFT JOIN customers c ON r.id = c.region;
-- A constant crosses an equality, so both tables are on one segment.
SELECT s.day, r.amount FROM sales s JOIN refunds r ON r.sale = s.id WHERE s.id = 9;
-- A condition that rejects NULL makes an outer join inner. One that wants NULL makes it an anti join.
SELECT s.day FROM sales s LEFT JOIN refunds r ON r.sale = s.id WHERE r.amount > 5;
SELECT s.day FROM sales s LEFT JOIN refunds r ON r.sale = s.id WHERE r.sale IS NULL;
-- An unused outer join goes if its key is unique, and stays if not.
SELECT s.day FROM sales s LEFT JOIN customers c ON c.id = s.customer LEFT JOIN refunds r ON r.sale = s.id;
-- An OR gives its join key, and a condition for each side.
SELECT s.id FROM sales s, products p
WHERE (p.id = s.product AND p.brand = 1 AND s.quantity < 5) OR (p.id = s.product AND p.brand = 2 AND s.quantity > 45);
-- Rows with a frequent key, here NULL, do not all go to one segment.
SELECT s.id, c.percent FROM sales s LEFT JOIN coupons c ON c.id = s.coupon;
-- A later join that needs a match makes an outer join inner. One that accepts NULL does not.
SELECT s.id FROM sales s LEFT JOIN refunds r ON r.sale = s.id JOIN regions g ON g.id = r.amount;
SELECT s.id FROM sales s LEFT JOIN refunds r ON r.sale = s.id JOIN regions g ON g.id = coalesce(r.amount, 0);
-- Each arm of an OR is hashed, unless one has no equality, or the tables have a key anyway.
SELECT s.id FROM sales s JOIN refunds r ON r.sale = s.id OR r.customer = s.customer AND r.amount > 5;
SELECT s.id FROM sales s JOIN regions r ON r.id = s.id OR r.id > s.quantity;
SELECT s.id FROM sales s JOIN refunds r ON r.sale = s.id AND (r.customer = s.customer OR r.amount = s.quantity);
