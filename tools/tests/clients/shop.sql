CREATE SCHEMA shop;
CREATE TABLE customers (
    id serial PRIMARY KEY,
    dropped int,
    name varchar(20) NOT NULL,
    credit numeric(10,2) DEFAULT 0 CONSTRAINT solvent CHECK (credit >= 0),
    tags text[]
);
ALTER TABLE customers DROP COLUMN dropped;
CREATE INDEX by_name ON customers (name);
CREATE TABLE shop.orders (
    id bigint GENERATED ALWAYS AS IDENTITY,
    customer int REFERENCES customers (id) ON DELETE CASCADE,
    placed timestamptz,
    detail jsonb,
    CONSTRAINT one_each UNIQUE (id, customer)
);
CREATE TABLE events (day date, what text) PARTITION BY RANGE (day);
CREATE TABLE events_2024 PARTITION OF events FOR VALUES FROM ('2024-01-01') TO ('2025-01-01');
CREATE VIEW rich AS SELECT id, name FROM customers WHERE credit > 100;
CREATE FUNCTION twice(n int DEFAULT 1) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT 2 * n';
COMMENT ON TABLE customers IS 'Who buys';
COMMENT ON COLUMN customers.name IS 'In full';
GRANT SELECT ON rich TO clerk;
GRANT UPDATE (name) ON customers TO clerk;
INSERT INTO customers (name, credit, tags) VALUES ('Ada', 150, '{a,b}'), ('Bo', 5, NULL);
