-- Each row meets the version of its time, which is the last one at or before it.

CREATE TABLE bids (
  k STRING, n INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/bids', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE changes (
  k STRING, rate INT, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '10' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/changes', 'format' = 'csv');
CREATE TABLE priced (k STRING, s BIGINT, rate INT)
WITH ('connector' = 'filesystem', 'path' = '${output}/priced', 'format' = 'csv', 'csv.null-literal' = '');
CREATE VIEW rates AS SELECT k, rate, ts FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS age FROM changes
) WHERE age = 1;
INSERT INTO priced SELECT b.k, SECOND(b.ts), r.rate FROM bids b LEFT JOIN rates FOR SYSTEM_TIME AS OF b.ts r ON b.k = r.k;

-- file bids/a.csv
--   a,5,2026-01-01 00:00:02
--   a,3,2026-01-01 00:00:01
--   b,4,2026-01-01 00:00:03
--   a,,2026-01-01 00:00:04
--   a,9,2026-01-01 00:00:11
--   b,1,2026-01-01 00:00:12
--   c,2,2026-01-01 00:00:13
--   a,3,2026-01-01 00:00:14

-- file changes/a.csv
--   a,10,2026-01-01 00:00:02
--   b,7,2026-01-01 00:00:05
--   a,20,2026-01-01 00:00:10
--   a,30,2026-01-01 00:00:15

-- rows priced
--   a,1,
--   a,2,10
--   a,4,10
--   a,11,20
--   a,14,20
--   b,3,
--   b,12,7
--   c,13,
