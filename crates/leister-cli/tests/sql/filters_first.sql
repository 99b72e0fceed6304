-- A column is not computed for the rows that a filter removes.

CREATE TABLE a (
  id INT, ts TIMESTAMP(3), s STRING, n INT,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/a', 'format' = 'csv');
CREATE TABLE o (
  risky INT, `day` DATE
) WITH ('connector' = 'filesystem', 'path' = '${output}/o', 'format' = 'csv');
INSERT INTO o
SELECT risky, CAST(shown AS DATE)
FROM (SELECT *, n / (id - 3) AS risky, CAST(ts AS STRING) AS shown FROM a)
WHERE id <> 3 AND ts >= '2026-01-01 00:00:01.5';

-- file a/a.csv
--   1,2026-01-01 00:00:01,x,10
--   1,2026-01-01 00:00:12,x,20
--   2,2026-01-01 00:00:13,y,5
--   3,2026-01-01 00:00:31,z,7

-- rows o
--   -10,2026-01-01
--   -5,2026-01-01
