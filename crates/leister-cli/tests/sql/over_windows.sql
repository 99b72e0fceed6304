-- A top-N, a join and longer windows over windows each give their rows once.

CREATE TABLE bids (
  k STRING, n INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/bids', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE tops (s BIGINT, k STRING, total INT, place BIGINT)
WITH ('connector' = 'filesystem', 'path' = '${output}/tops', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE alone (s BIGINT, k STRING)
WITH ('connector' = 'filesystem', 'path' = '${output}/alone', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE longer (k STRING, best INT)
WITH ('connector' = 'filesystem', 'path' = '${output}/longer', 'format' = 'csv', 'csv.null-literal' = '');
CREATE VIEW totals AS
SELECT k, SUM(n) AS total, window_start, window_end, window_time
FROM TABLE(TUMBLE(TABLE bids, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY k, window_start, window_end, window_time;
CREATE VIEW timed AS SELECT k, total, window_time AS closed FROM totals;
INSERT INTO tops SELECT SECOND(window_start), k, total, place FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY total DESC) AS place FROM totals
) WHERE place <= 2;
INSERT INTO alone SELECT SECOND(l.window_start), l.k FROM totals l WHERE NOT EXISTS (
  SELECT * FROM totals r WHERE l.window_start = r.window_start AND l.window_end = r.window_end AND r.total < l.total
);
INSERT INTO longer SELECT k, MAX(total) FROM TABLE(TUMBLE(TABLE timed, DESCRIPTOR(closed), INTERVAL '1' MINUTE))
GROUP BY k, window_start, window_end;

-- file bids/a.csv
--   a,5,2026-01-01 00:00:02
--   a,3,2026-01-01 00:00:01
--   b,4,2026-01-01 00:00:03
--   a,,2026-01-01 00:00:04
--   a,9,2026-01-01 00:00:11
--   b,1,2026-01-01 00:00:12
--   c,2,2026-01-01 00:00:13
--   a,3,2026-01-01 00:00:14

-- rows tops
--   0,a,8,1
--   0,b,4,2
--   10,a,12,1
--   10,c,2,2

-- rows alone
--   0,b
--   10,b

-- rows longer
--   a,12
--   b,4
--   c,2
