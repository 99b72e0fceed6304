-- Windows on instants follow the wall clock, through the night when it goes back.

SET 'table.local-time-zone' = 'Europe/Paris';
CREATE TABLE hits (
  at_s BIGINT, n INT, ts AS TO_TIMESTAMP_LTZ(at_s, 0),
  WATERMARK FOR ts AS ts - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/hits', 'format' = 'csv');
CREATE TABLE daily (
  opens TIMESTAMP(3), closes TIMESTAMP(3), n BIGINT
) WITH ('connector' = 'filesystem', 'path' = '${output}/daily', 'format' = 'csv');
INSERT INTO daily
SELECT window_start, window_end, COUNT(*)
FROM TABLE(TUMBLE(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' DAY))
GROUP BY window_start, window_end;
CREATE TABLE hourly (
  opens TIMESTAMP(3), closes TIMESTAMP(3), n BIGINT
) WITH ('connector' = 'filesystem', 'path' = '${output}/hourly', 'format' = 'csv');
INSERT INTO hourly
SELECT window_start, window_end, COUNT(*)
FROM TABLE(TUMBLE(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' HOUR))
GROUP BY window_start, window_end;

-- file hits/a.csv
--   1792872000,1
--   1792873800,1
--   1792877400,1
--   1792879200,1
--   1792881000,1
--   1792882800,1
--   1792884600,1
--   1792886400,1
--   1792888200,1
--   1792890000,1
--   1792891800,1
--   1792893600,1
--   1792962000,1
--   1792967400,1
--   1792969200,1
--   1792971000,1

-- rows daily
--   2026-10-24 00:00:00,2026-10-25 00:00:00,3
--   2026-10-25 00:00:00,2026-10-26 00:00:00,11
--   2026-10-26 00:00:00,2026-10-27 00:00:00,2

-- rows hourly
--   2026-10-24 22:00:00,2026-10-24 23:00:00,2
--   2026-10-24 23:00:00,2026-10-25 00:00:00,1
--   2026-10-25 00:00:00,2026-10-25 01:00:00,2
--   2026-10-25 01:00:00,2026-10-25 02:00:00,2
--   2026-10-25 02:00:00,2026-10-25 03:00:00,4
--   2026-10-25 03:00:00,2026-10-25 04:00:00,1
--   2026-10-25 22:00:00,2026-10-25 23:00:00,1
--   2026-10-25 23:00:00,2026-10-26 00:00:00,1
--   2026-10-26 00:00:00,2026-10-26 01:00:00,2
