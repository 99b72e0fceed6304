-- Windows that overlap, aggregated and row by row.

CREATE TABLE hits (
  name STRING, ts TIMESTAMP(3), n INT,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/hits', 'format' = 'csv');
CREATE TABLE hops (
  opens TIMESTAMP(3), closes TIMESTAMP(3), name STRING, hits BIGINT, n INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/hops', 'format' = 'csv');
CREATE TABLE so_far (
  opens TIMESTAMP(3), closes TIMESTAMP(3), name STRING, hits BIGINT, n INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/so_far', 'format' = 'csv');
CREATE TABLE assigned (
  name STRING, n INT, opens TIMESTAMP(3), closes TIMESTAMP(3)
) WITH ('connector' = 'filesystem', 'path' = '${output}/assigned', 'format' = 'csv');
INSERT INTO hops
SELECT window_start, window_end, name, COUNT(*), SUM(n)
FROM TABLE(HOP(TABLE hits, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '40' SECOND))
GROUP BY window_start, window_end, name;
INSERT INTO so_far
SELECT window_start, window_end, name, COUNT(*), SUM(n)
FROM TABLE(CUMULATE(TABLE hits, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' SECOND))
GROUP BY window_start, window_end, name;
INSERT INTO assigned
SELECT name, n, window_start, window_end
FROM TABLE(CUMULATE(TABLE hits, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '1' MINUTE))
WHERE name = 'cid' OR n = 6;

-- file hits/a.csv
--   ann,2026-01-01 00:00:01,3
--   bob,2026-01-01 00:00:04,1
--   ann,2026-01-01 00:00:09.999,4
--   ann,2026-01-01 00:00:10,1
--   bob,2026-01-01 00:00:07,5
--   ann,2026-01-01 00:00:31,9
--   bob,2026-01-01 00:01:02,2

-- file hits/b.csv
--   bob,2026-01-01 00:00:02,6
--   ann,2026-01-01 00:00:14,5
--   cid,2026-01-01 00:00:29,3
--   cid,2026-01-01 00:00:44,3

-- rows assigned
--   bob,6,2026-01-01 00:00:00,2026-01-01 00:00:30
--   bob,6,2026-01-01 00:00:00,2026-01-01 00:01:00
--   cid,3,2026-01-01 00:00:00,2026-01-01 00:00:30
--   cid,3,2026-01-01 00:00:00,2026-01-01 00:01:00
--   cid,3,2026-01-01 00:00:00,2026-01-01 00:01:00

-- rows hops
--   2025-12-31 23:59:40,2026-01-01 00:00:20,ann,4,13
--   2025-12-31 23:59:40,2026-01-01 00:00:20,bob,3,12
--   2026-01-01 00:00:00,2026-01-01 00:00:40,ann,5,22
--   2026-01-01 00:00:00,2026-01-01 00:00:40,bob,3,12
--   2026-01-01 00:00:00,2026-01-01 00:00:40,cid,1,3
--   2026-01-01 00:00:20,2026-01-01 00:01:00,ann,1,9
--   2026-01-01 00:00:20,2026-01-01 00:01:00,cid,2,6
--   2026-01-01 00:00:40,2026-01-01 00:01:20,bob,1,2
--   2026-01-01 00:00:40,2026-01-01 00:01:20,cid,1,3
--   2026-01-01 00:01:00,2026-01-01 00:01:40,bob,1,2

-- rows so_far
--   2026-01-01 00:00:00,2026-01-01 00:00:10,ann,2,7
--   2026-01-01 00:00:00,2026-01-01 00:00:10,bob,3,12
--   2026-01-01 00:00:00,2026-01-01 00:00:20,ann,4,13
--   2026-01-01 00:00:00,2026-01-01 00:00:20,bob,3,12
--   2026-01-01 00:00:00,2026-01-01 00:00:30,ann,4,13
--   2026-01-01 00:00:00,2026-01-01 00:00:30,bob,3,12
--   2026-01-01 00:00:00,2026-01-01 00:00:30,cid,1,3
--   2026-01-01 00:00:30,2026-01-01 00:00:40,ann,1,9
--   2026-01-01 00:00:30,2026-01-01 00:00:50,ann,1,9
--   2026-01-01 00:00:30,2026-01-01 00:00:50,cid,1,3
--   2026-01-01 00:00:30,2026-01-01 00:01:00,ann,1,9
--   2026-01-01 00:00:30,2026-01-01 00:01:00,cid,1,3
--   2026-01-01 00:01:00,2026-01-01 00:01:10,bob,1,2
--   2026-01-01 00:01:00,2026-01-01 00:01:20,bob,1,2
--   2026-01-01 00:01:00,2026-01-01 00:01:30,bob,1,2
