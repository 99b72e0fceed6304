-- Keys, aggregates and states that look alike stay apart.

CREATE TABLE a (
  id INT, ts TIMESTAMP(3), s STRING, n INT,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/a', 'format' = 'csv');
CREATE TABLE twice (
  id INT, c BIGINT, total INT, bracketed INT, bare INT, PRIMARY KEY (id) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/twice', 'format' = 'csv');
CREATE TABLE items (
  n INT, c BIGINT, PRIMARY KEY (n) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/items', 'format' = 'csv');
CREATE TABLE shared (
  s STRING, n BIGINT, PRIMARY KEY (s) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/shared', 'format' = 'csv');
INSERT INTO twice
SELECT id, COUNT(*), SUM(n), SUM(CASE WHEN (id = 1 OR id = 2) AND n = 5 THEN 1 END),
  SUM(CASE WHEN id = 1 OR id = 2 AND n = 5 THEN 1 END)
FROM a GROUP BY id, a.id;
CREATE VIEW pairs AS
SELECT x, y FROM (SELECT ARRAY[1, id] AS r FROM a WHERE id = 2) t, UNNEST(r) u (x), UNNEST(r) v (y) WHERE x < y;
INSERT INTO items SELECT x, COUNT(*) FROM pairs GROUP BY x;
INSERT INTO items SELECT y, COUNT(*) FROM pairs GROUP BY y;
CREATE VIEW counted AS SELECT s, COUNT(*) AS n FROM a GROUP BY s;
CREATE VIEW summed AS SELECT s, SUM(n) AS n FROM a GROUP BY s;
INSERT INTO shared SELECT * FROM counted WHERE s <> 'x';
INSERT INTO shared SELECT * FROM summed WHERE s = 'x' AND n > 0;

-- file a/a.csv
--   1,2026-01-01 00:00:01,x,10
--   1,2026-01-01 00:00:12,x,20
--   2,2026-01-01 00:00:13,y,5
--   3,2026-01-01 00:00:31,z,7

-- rows items
--   1,1
--   2,1

-- rows shared
--   x,30
--   y,1
--   z,1

-- rows twice
--   1,2,30,,2
--   2,1,5,1,1
--   3,1,7,,
