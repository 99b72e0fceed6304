-- Inner and outer joins within an interval. A null key matches nothing.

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
CREATE TABLE inside (
  ad INT, place STRING, click BIGINT, cents INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/inside', 'format' = 'csv');
CREATE TABLE all_ads (
  ad INT, place STRING, click BIGINT, cents INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/all_ads', 'format' = 'csv');
CREATE TABLE everything (
  ad INT, place STRING, click BIGINT, cents INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/everything', 'format' = 'csv');
INSERT INTO inside
SELECT a.id, place, c.id, cents FROM ads a, clicks c
WHERE a.id = c.id AND c.ts > a.ts AND c.ts - INTERVAL '10' SECOND <= a.ts AND cents > a.id + 1;
INSERT INTO all_ads
SELECT a.id, place, c.id, cents FROM ads a LEFT JOIN clicks c
ON a.id = c.id AND c.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND AND cents > 4;
INSERT INTO everything
SELECT a.id, place, c.id, cents FROM ads a FULL JOIN clicks c
ON c.id = a.id AND a.ts BETWEEN c.ts - INTERVAL '10' SECOND AND c.ts + INTERVAL '1' SECOND;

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

-- rows all_ads
--   ,none,,
--   1,top,1,5
--   1,top,1,9
--   2,side,,
--   3,top,,
--   4,top,,

-- rows everything
--   ,,,1
--   ,,2,2
--   ,,9,3
--   ,none,,
--   1,top,1,5
--   1,top,1,9
--   2,side,2,7
--   3,top,3,4
--   4,top,,

-- rows inside
--   1,top,1,9
