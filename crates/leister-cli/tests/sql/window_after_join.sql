-- A window goes by the time of either side of a join, whichever came later.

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
CREATE TABLE earned (
  opens TIMESTAMP(3), cents INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/earned', 'format' = 'csv');
CREATE VIEW paid AS
SELECT a.ts, cents FROM ads a JOIN clicks c
ON a.id = c.id AND c.ts BETWEEN a.ts AND a.ts + INTERVAL '11' SECOND;
INSERT INTO earned
SELECT window_start, SUM(cents) FROM TABLE(TUMBLE(TABLE paid, DESCRIPTOR(ts), INTERVAL '2' SECOND))
GROUP BY window_start, window_end;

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

-- rows earned
--   2026-01-01 00:00:00,14
--   2026-01-01 00:00:02,2
--   2026-01-01 00:00:20,4
