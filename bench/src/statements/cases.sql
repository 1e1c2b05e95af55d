-- Each case has a name and a size, then statements that prepare it, then after `-- timed` those that are timed.
-- `@` is the size. `[[text|separator]]` repeats the text that many times, with `#` counting from 1.
-- A statement with parameters is a batch of that many rows. A case that starts with `+` goes on in the database of
-- the one before.

-- case: columns: create and insert, 1000
-- timed
CREATE TABLE wide ([[c# int|, ]]);
INSERT INTO wide SELECT [[n + #|, ]] FROM generate_series(1, 10000) n;

-- case: +columns: select, 1000
-- timed
SELECT * FROM wide WHERE c1 <= 1000 ORDER BY c1;

-- case: +columns: aggregate, 1000
-- timed
SELECT [[sum(c#)|, ]] FROM wide;

-- case: +columns: distinct, 1000
-- timed
SELECT count(*) FROM (SELECT DISTINCT * FROM wide) s;

-- case: +columns: join, 1000
-- timed
SELECT * FROM wide JOIN wide other USING ([[c#|, ]]) WHERE c1 < 100 ORDER BY c1;

-- case: +columns: update, 1000
-- timed
UPDATE wide SET [[c# = c# + 1|, ]];

-- case: +columns: 100 inserts, 1000
-- timed
DO $$ BEGIN FOR n IN 1..100 LOOP INSERT INTO wide VALUES ([[n|, ]]); END LOOP; END $$;

-- case: columns: add, 1000
CREATE TABLE wide AS SELECT 1 AS id;
-- timed
[[ALTER TABLE wide ADD c# int;
|]]

-- case: tables: create, 10000
-- timed
[[CREATE TABLE t# (id int, note text, day date);
|]]

-- case: +tables: insert, 10000
-- timed
[[INSERT INTO t# VALUES (#, 'a note', '2024-01-01');
|]]

-- case: +tables: select, 10000
-- timed
[[SELECT * FROM t#;
|]]

-- case: +tables: describe one, 10000
-- timed
\d t7
\d+ t8

-- case: +tables: list, 10000
-- timed
\dt+

-- case: +tables: columns of one, 10000
-- timed
SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't7' ORDER BY ordinal_position;

-- case: +tables: drop, 10000
-- timed
[[DROP TABLE t#;
|]]

-- case: tables: create in one transaction, 1000
-- timed
BEGIN;
[[CREATE TABLE t# (id int PRIMARY KEY, note text);
|]]COMMIT;

-- case: partitions: create and load, 1000
-- timed
CREATE TABLE parts (id int, part int) PARTITION BY LIST (part);
[[CREATE TABLE part# PARTITION OF parts FOR VALUES IN (#);
|]]INSERT INTO parts SELECT n, n % @ + 1 FROM generate_series(1, 100 * @) n;

-- case: +partitions: select, 1000
-- timed
SELECT part, count(*) FROM parts GROUP BY part ORDER BY part;

-- case: connections, 500
-- timed
[[\connect
SELECT #;
|]]

-- case: value: insert, 5000000
CREATE TABLE notes (id int, note text);
-- timed
INSERT INTO notes VALUES (1, '[[#| ]]            ');

-- case: +value: select, 5000000
-- timed
SELECT note FROM notes;

-- case: +value: update, 5000000
-- timed
UPDATE notes SET note = upper(note) || '!';

-- case: in list, 100000
CREATE TABLE t AS SELECT n AS id, n::text AS note FROM generate_series(1, 100000) n;
-- timed
SELECT count(*) FROM t WHERE id IN ([[#0|, ]]);

-- case: +in list of text, 100000
-- timed
SELECT count(*) FROM t WHERE note NOT IN ([['#0'|, ]]);

-- case: +in list of rows, 1000
-- timed
SELECT count(*) FROM t WHERE (id, note) IN ([[(#0, '#0')|, ]]);

-- case: +or chain, 1000
-- timed
SELECT count(*) FROM t WHERE [[id BETWEEN #00 AND #09| OR ]];

-- case: +and chain, 1000
-- timed
SELECT count(*) FROM t WHERE [[id <> #0| AND ]];

-- case: +case chain, 1000
-- timed
SELECT sum(CASE [[WHEN id = #0 THEN #| ]] END) FROM t;

-- case: +union all of constants, 1000
-- timed
SELECT sum(n) FROM ([[SELECT # AS n| UNION ALL ]]) s;

-- case: union all of tables, 1000
CREATE TABLE t AS SELECT n AS id, n % 10 AS kind FROM generate_series(1, 1000) n;
-- timed
SELECT sum(id) FROM ([[SELECT id FROM t WHERE id > #| UNION ALL ]]) s;

-- case: +union all of groups, 1000
-- timed
SELECT sum(n) FROM ([[SELECT count(*) AS n FROM t WHERE id > # GROUP BY kind| UNION ALL ]]) s;

-- case: +subqueries, 500
-- timed
SELECT [[(SELECT max(kind) FROM t WHERE id < #)|, ]];

-- case: +joins, 100
-- timed
SELECT count(*) FROM t [[LEFT JOIN t t# ON t#.id = t.id + #| ]];

-- case: values: select, 100000
-- timed
SELECT count(*), sum(id) FROM (VALUES [[(#, 'note #', 1.5)|, ]]) v (id, note, amount);

-- case: values: insert, 100000
CREATE TABLE t (id int, note text, amount numeric(10, 2), day date);
-- timed
INSERT INTO t VALUES [[(#, 'note #', 1.5, '2024-01-01')|, ]];

-- case: +inserts in one transaction, 10000
-- timed
BEGIN;
[[INSERT INTO t VALUES (#, 'note #', 1.5, '2024-01-01');
|]]COMMIT;

-- case: +inserts with savepoints, 10000
-- timed
BEGIN;
[[SAVEPOINT s;
INSERT INTO t VALUES (#);
RELEASE s;
|]]COMMIT;

-- case: +batch of inserts, 100000
-- timed
INSERT INTO t (id, note) VALUES (?, ?);

-- case: bulk: create index, 2000000
CREATE TABLE t AS SELECT n AS id, n % 1000 AS kind, md5(n::text) AS note FROM generate_series(1, @) n;
CREATE TABLE changes AS SELECT 2 * n AS id, n % 7 AS kind FROM generate_series(1, @) n;
-- timed
CREATE INDEX by_note ON t (note);
DROP INDEX by_note;

-- case: +bulk: update, 2000000
-- timed
UPDATE t SET kind = kind + 1;

-- case: +bulk: merge, 2000000
-- timed
MERGE INTO t USING changes c ON t.id = c.id WHEN MATCHED THEN UPDATE SET kind = c.kind WHEN NOT MATCHED THEN INSERT VALUES (c.id, c.kind);

-- case: +bulk: delete, 2000000
-- timed
DELETE FROM t WHERE id % 3 = 0;

-- case: bulk: insert with a key, 2000000
CREATE TABLE t (id int PRIMARY KEY, kind int);
-- timed
INSERT INTO t SELECT n, 0 FROM generate_series(1, @) n;

-- case: +bulk: on conflict, 2000000
-- timed
INSERT INTO t SELECT 2 * n, 1 FROM generate_series(1, @) n ON CONFLICT (id) DO UPDATE SET kind = t.kind + excluded.kind;

-- case: +bulk: update with a key, 2000000
-- timed
UPDATE t SET kind = kind + 1;

-- case: recursion, 10000
-- timed
WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < @) SELECT sum(n) FROM r;

-- case: loop in PL/pgSQL, 1000000
-- timed
DO $$ DECLARE total bigint := 0; BEGIN FOR n IN 1..@ LOOP total := total + n; END LOOP; END $$;
