CREATE SCHEMA shop;
CREATE TABLE shop.items (
  id serial PRIMARY KEY, gone int, code varchar(8) NOT NULL DEFAULT 'x', price numeric(8,2) CHECK (price > 0),
  doubled numeric GENERATED ALWAYS AS (price * 2) STORED, tags text[], "Seen At" timestamptz DEFAULT now()
) WITH (appendonly=true, orientation=column) DISTRIBUTED BY (id);
ALTER TABLE shop.items DROP COLUMN gone;
INSERT INTO shop.items (price, tags) SELECT i / 4.0, ARRAY['a', i::text] FROM generate_series(1, 50) i;
ALTER TABLE shop.items ADD CONSTRAINT cheap CHECK (price < 5) NOT VALID;
CREATE INDEX ON shop.items (code DESC, price) INCLUDE (tags);
CREATE INDEX by_lower ON shop.items (lower(code), (price + 1)) WHERE price > 1;
CREATE TABLE colours (id int GENERATED ALWAYS AS IDENTITY (START 5), name text UNIQUE) DISTRIBUTED REPLICATED;
INSERT INTO colours (name) VALUES ('plum'), (E'tab\there'), (NULL);
CREATE TABLE notes (item int REFERENCES shop.items ON DELETE CASCADE, body jsonb) DISTRIBUTED RANDOMLY;
INSERT INTO notes VALUES (1, '{"a": [1]}');
CREATE TABLE sales (id int, day date, region text, PRIMARY KEY (id, day, region)) DISTRIBUTED BY (region, id)
PARTITION BY RANGE (day) SUBPARTITION BY LIST (region)
SUBPARTITION TEMPLATE (SUBPARTITION eu VALUES ('de', 'fr'), DEFAULT SUBPARTITION rest)
(START ('2024-01-01') END ('2024-03-01') EVERY (INTERVAL '1 month'), DEFAULT PARTITION other);
INSERT INTO sales SELECT i, DATE '2024-01-01' + i, (ARRAY['de', 'us'])[i % 2 + 1] FROM generate_series(1, 90) i;
CREATE SEQUENCE batches START 10 INCREMENT 5 CYCLE;
SELECT nextval('batches');
CREATE FUNCTION shop.gross(net numeric, rate numeric DEFAULT 0.2) RETURNS numeric LANGUAGE sql IMMUTABLE STRICT
AS 'SELECT net * (1 + rate)';
CREATE FUNCTION all_colours() RETURNS SETOF colours LANGUAGE sql STABLE AS 'SELECT * FROM public.colours';
CREATE FUNCTION counted(n int) RETURNS TABLE (k int) LANGUAGE plpgsql SECURITY DEFINER SET search_path = shop, public
AS $$ BEGIN RETURN QUERY SELECT generate_series(1, n); END $$;
CREATE PROCEDURE bump(INOUT n int) LANGUAGE plpgsql AS $$ BEGIN n := n + 1; END $$;
SET search_path = shop, public;
CREATE VIEW priced (item, total) AS SELECT id, gross(price) FROM items GROUP BY id;
CREATE VIEW everything AS SELECT * FROM colours;
CREATE MATERIALIZED VIEW totals AS SELECT sum(total) FROM priced DISTRIBUTED REPLICATED;
RESET search_path;
ALTER TABLE colours ADD COLUMN hue int DEFAULT 7;
ALTER TABLE colours RENAME name TO title;
CREATE OR REPLACE VIEW shop.hues AS SELECT hue FROM colours;
ALTER TABLE shop.items ADD COLUMN later int;
CREATE EXTERNAL TABLE feed (id int) LOCATION ('gpfdist://127.0.0.1:1/a.csv') FORMAT 'CSV' (HEADER DELIMITER ';')
LOG ERRORS SEGMENT REJECT LIMIT 5;
COMMENT ON TABLE shop.items IS 'for sale';
COMMENT ON COLUMN shop.items.price IS 'net';
GRANT USAGE ON SCHEMA shop TO PUBLIC;
GRANT SELECT (id), INSERT ON shop.items TO PUBLIC;
REVOKE EXECUTE ON FUNCTION counted FROM PUBLIC;
ALTER DEFAULT PRIVILEGES IN SCHEMA shop GRANT SELECT ON TABLES TO PUBLIC;
