-- Tumbling windows, with an offset, and one over another.

CREATE TABLE hits (
  name STRING, ts TIMESTAMP(3), n INT,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/hits', 'format' = 'csv');
CREATE TABLE plain (
  opens TIMESTAMP(3), closes TIMESTAMP(3), name STRING, hits BIGINT, n INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/plain', 'format' = 'csv');
CREATE TABLE shifted (
  opens TIMESTAMP(3), closes TIMESTAMP(3), name STRING, hits BIGINT, n INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/shifted', 'format' = 'csv');
CREATE TABLE nested (
  opens TIMESTAMP(3), latest TIMESTAMP(3), most BIGINT, names BIGINT
) WITH ('connector' = 'filesystem', 'path' = '${output}/nested', 'format' = 'csv');
INSERT INTO plain
SELECT window_start, window_end, name, COUNT(*), SUM(n)
FROM TABLE(TUMBLE(TABLE hits, DESCRIPTOR(ts), INTERVAL '10' SECONDS))
GROUP BY window_start, window_end, name;
INSERT INTO shifted
SELECT window_start, window_end, name, COUNT(*), SUM(n)
FROM TUMBLE(TABLE hits, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '-7' SECOND)
GROUP BY window_start, window_end, name;
CREATE VIEW tens AS
SELECT window_time AS ts, name, COUNT(*) AS n
FROM TABLE(TUMBLE(DATA => TABLE hits, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '10' SECOND))
GROUP BY window_start, window_end, window_time, name;
INSERT INTO nested
SELECT window_start, window_time, MAX(n), COUNT(DISTINCT name)
FROM TABLE(TUMBLE(TABLE tens, DESCRIPTOR(ts), INTERVAL '30' SECOND))
GROUP BY window_start, window_end, window_time;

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

-- rows nested
--   2026-01-01 00:00:00,2026-01-01 00:00:29.999,3,3
--   2026-01-01 00:00:30,2026-01-01 00:00:59.999,1,2
--   2026-01-01 00:01:00,2026-01-01 00:01:29.999,1,1

-- rows plain
--   2026-01-01 00:00:00,2026-01-01 00:00:10,ann,2,7
--   2026-01-01 00:00:00,2026-01-01 00:00:10,bob,3,12
--   2026-01-01 00:00:10,2026-01-01 00:00:20,ann,2,6
--   2026-01-01 00:00:20,2026-01-01 00:00:30,cid,1,3
--   2026-01-01 00:00:30,2026-01-01 00:00:40,ann,1,9
--   2026-01-01 00:00:40,2026-01-01 00:00:50,cid,1,3
--   2026-01-01 00:01:00,2026-01-01 00:01:10,bob,1,2

-- rows shifted
--   2025-12-31 23:59:53,2026-01-01 00:00:23,ann,4,13
--   2025-12-31 23:59:53,2026-01-01 00:00:23,bob,3,12
--   2026-01-01 00:00:23,2026-01-01 00:00:53,ann,1,9
--   2026-01-01 00:00:23,2026-01-01 00:00:53,cid,2,6
--   2026-01-01 00:00:53,2026-01-01 00:01:23,bob,1,2
