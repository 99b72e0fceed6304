-- Functions with OVER take the rows in the order of their times.

CREATE TABLE bids (
  k STRING, n INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/bids', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE recent (k STRING, s BIGINT, total INT, lowest INT, kinds BIGINT)
WITH ('connector' = 'filesystem', 'path' = '${output}/recent', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE frames (k STRING, s BIGINT, mean INT, highest INT)
WITH ('connector' = 'filesystem', 'path' = '${output}/frames', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE steps (k STRING, n INT, earlier INT)
WITH ('connector' = 'filesystem', 'path' = '${output}/steps', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE firsts (k STRING, n INT)
WITH ('connector' = 'filesystem', 'path' = '${output}/firsts', 'format' = 'csv', 'csv.null-literal' = '');
INSERT INTO recent SELECT k, SECOND(ts), SUM(n) OVER w, MIN(n) OVER w, COUNT(DISTINCT n) OVER w FROM bids
WINDOW w AS (PARTITION BY k ORDER BY ts RANGE BETWEEN INTERVAL '10' SECOND PRECEDING AND CURRENT ROW);
INSERT INTO frames SELECT k, SECOND(ts), AVG(n) OVER w, MAX(n) OVER w FROM bids
WINDOW w AS (PARTITION BY k ORDER BY ts ROWS BETWEEN 1 PRECEDING AND CURRENT ROW);
INSERT INTO steps SELECT k, n, LAG(n) OVER (PARTITION BY k ORDER BY ts) FROM bids;
INSERT INTO firsts SELECT k, n FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts) AS place FROM bids
) WHERE place = 1;

-- file bids/a.csv
--   a,5,2026-01-01 00:00:02
--   a,3,2026-01-01 00:00:01
--   b,4,2026-01-01 00:00:03
--   a,,2026-01-01 00:00:04
--   a,9,2026-01-01 00:00:11
--   b,1,2026-01-01 00:00:12
--   c,2,2026-01-01 00:00:13
--   a,3,2026-01-01 00:00:14

-- rows recent
--   a,1,3,3,1
--   a,2,8,3,2
--   a,4,8,3,2
--   a,11,17,3,3
--   a,14,12,3,2
--   b,3,4,4,1
--   b,12,5,1,2
--   c,13,2,2,1

-- rows frames
--   a,1,3,3
--   a,2,4,5
--   a,4,5,5
--   a,11,9,9
--   a,14,6,9
--   b,3,4,4
--   b,12,2,4
--   c,13,2,2

-- rows steps
--   a,3,
--   a,5,3
--   a,,5
--   a,9,
--   a,3,9
--   b,4,
--   b,1,4
--   c,2,

-- rows firsts
--   a,3
--   b,4
--   c,2
