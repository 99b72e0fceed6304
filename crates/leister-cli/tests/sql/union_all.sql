-- A union keeps event time, and widens its columns.

CREATE TABLE ads (
  id INT, ts TIMESTAMP(3), place STRING,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/ads', 'format' = 'csv',
  'csv.null-literal' = '');
CREATE TABLE clicks (
  id BIGINT, ts TIMESTAMP(3), cents INT,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/clicks', 'format' = 'csv',
  'csv.null-literal' = '');
CREATE TABLE events (
  opens TIMESTAMP(3), kind STRING, n BIGINT, top BIGINT
) WITH ('connector' = 'filesystem', 'path' = '${output}/events', 'format' = 'csv');
CREATE TABLE constants (
  n INT, word STRING, nothing DATE
) WITH ('connector' = 'filesystem', 'path' = '${output}/constants', 'format' = 'csv');
INSERT INTO events
WITH both_kinds AS (
  SELECT 'ad' AS kind, id, ts FROM ads UNION ALL SELECT 'click', id, ts FROM clicks WHERE cents > 1
)
SELECT window_start, kind, COUNT(*), MAX(id)
FROM TABLE(TUMBLE(TABLE both_kinds, DESCRIPTOR(ts), INTERVAL '30' SECOND))
GROUP BY window_start, window_end, kind;
INSERT INTO constants (word, n) VALUES ('one', 1), ('three', 1 + 2);

-- file ads/a.csv
--   1,2026-01-01 00:00:00,top
--   2,2026-01-01 00:00:03,side
--   ,2026-01-01 00:00:04,none
--   3,2026-01-01 00:00:20,top
--   4,2026-01-01 00:00:40,top

-- file clicks/a.csv
--   1,2026-01-01 00:00:00,5
--   2,2026-01-01 00:00:02,7
--   ,2026-01-01 00:00:05,1
--   1,2026-01-01 00:00:10,9
--   2,2026-01-01 00:00:13.001,2
--   3,2026-01-01 00:00:29,4
--   9,2026-01-01 00:00:50,3

-- rows constants
--   1,one,
--   3,three,

-- rows events
--   2026-01-01 00:00:00,ad,4,3
--   2026-01-01 00:00:00,click,5,3
--   2026-01-01 00:00:30,ad,1,4
--   2026-01-01 00:00:30,click,1,9
