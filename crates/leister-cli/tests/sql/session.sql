-- Sessions for each name. Rows exactly one gap apart share a session.

CREATE TABLE hits (
  name STRING, ts TIMESTAMP(3), n INT,
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/hits', 'format' = 'csv');
CREATE TABLE visits (
  opens TIMESTAMP(3), closes TIMESTAMP(3), name STRING, hits BIGINT, n INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/visits', 'format' = 'csv');
INSERT INTO visits
SELECT window_start, window_end, name, COUNT(*), SUM(n)
FROM TABLE(SESSION(TABLE hits PARTITION BY name, DESCRIPTOR(ts), INTERVAL '15' SECOND))
GROUP BY window_start, window_end, name;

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

-- rows visits
--   2026-01-01 00:00:01,2026-01-01 00:00:29,ann,4,13
--   2026-01-01 00:00:02,2026-01-01 00:00:22,bob,3,12
--   2026-01-01 00:00:29,2026-01-01 00:00:59,cid,2,6
--   2026-01-01 00:00:31,2026-01-01 00:00:46,ann,1,9
--   2026-01-01 00:01:02,2026-01-01 00:01:17,bob,1,2
