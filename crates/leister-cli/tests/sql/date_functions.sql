-- Functions of dates and times, in a zone that is not UTC.

SET 'table.local-time-zone' = 'America/New_York';
CREATE TABLE t (
  id INT, ts TIMESTAMP(3), d DATE, ms BIGINT, s STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/t', 'format' = 'json');
CREATE TABLE o (
  id INT, results MAP<STRING, STRING>
) WITH ('connector' = 'filesystem', 'path' = '${output}/o', 'format' = 'json');
INSERT INTO o SELECT id, MAP[
  'add', CAST(ts + INTERVAL '1' MONTH - INTERVAL '1 02:03' DAY TO MINUTE AS STRING),
  'add_date', CAST(d + INTERVAL '1' YEAR + INTERVAL '2' DAY AS STRING),
  'timestampadd', CAST(TIMESTAMPADD(WEEK, id, ts) AS STRING),
  'add_hours', CAST(TIMESTAMPADD(HOUR, 5, d) AS STRING),
  'days', CAST(TIMESTAMPDIFF(DAY, ts, TIMESTAMP '2024-03-01 00:00:00') AS STRING),
  'months', CAST(TIMESTAMPDIFF(MONTH, ts, TIMESTAMP '2024-06-30 00:00:00') AS STRING),
  'seconds', CAST(TIMESTAMPDIFF(SECOND, TO_TIMESTAMP(s), ts) AS STRING),
  'parts', CAST(ARRAY[YEAR(ts), QUARTER(ts), MONTH(ts), WEEK(ts), DAYOFYEAR(d), DAYOFMONTH(d), DAYOFWEEK(d)] AS STRING),
  'clock', CAST(ARRAY[HOUR(ts), MINUTE(ts), SECOND(ts), EXTRACT(DOW FROM ts), EXTRACT(EPOCH FROM ts)] AS STRING),
  'millisecond', CAST(EXTRACT(MILLISECOND FROM ts) AS STRING),
  'floor', CAST(FLOOR(ts TO HOUR) AS STRING),
  'floor_month', CAST(FLOOR(ts TO MONTH) AS STRING),
  'floor_week', CAST(FLOOR(ts TO WEEK) AS STRING),
  'ceil', CAST(CEIL(ts TO DAY) AS STRING),
  'format', DATE_FORMAT(ts, 'dd/MM/yy h:mm a ''on'' EEE, d MMM yyyy HH:mm:ss.SSS'),
  'instant', CAST(TO_TIMESTAMP_LTZ(ms, 3) AS STRING),
  'instant_hour', CAST(HOUR(TO_TIMESTAMP_LTZ(ms, 3)) AS STRING),
  'instant_day', CAST(FLOOR(TO_TIMESTAMP_LTZ(ms, 3) TO DAY) AS STRING),
  'instant_date', CAST(CAST(TO_TIMESTAMP_LTZ(ms, 3) AS DATE) AS STRING),
  'instant_format', DATE_FORMAT(TO_TIMESTAMP_LTZ(ms, 3), 'yyyy-MM-dd HH:mm'),
  'from_unixtime', FROM_UNIXTIME(ms / 1000),
  'unix', CAST(UNIX_TIMESTAMP(s) AS STRING),
  'to_date', CAST(TO_DATE(s) AS STRING),
  'pattern', CAST(TO_TIMESTAMP(DATE_FORMAT(ts, 'dd.MM.yyyy HH'), 'dd.MM.yyyy HH') AS STRING),
  'convert', CONVERT_TZ(s, 'UTC', 'Asia/Kolkata'),
  'cast', CAST(CAST(s AS TIMESTAMP(0)) AS STRING),
  'cast_date', CAST(CAST(d AS TIMESTAMP(3)) AS STRING),
  'compare', CAST(ts > '2022-01-01 00:00:00' AND CAST(d AS TIMESTAMP(3)) < ts + INTERVAL '40' DAY AS STRING),
  'clock_is_late', CAST(NOW() > TO_TIMESTAMP_LTZ(ms, 3) AS STRING)
] FROM t;

-- file t/a.jsonl
--   {"id":1,"ts":"2024-01-31 13:45:07.25","d":"2024-02-29","ms":1720000000123,"s":"2024-07-03 09:08:07"}
--   {"id":2,"ts":"2021-01-03 00:00:00","d":"1969-12-31","ms":1700000000999,"s":"1999-12-31 23:59:59"}
--   {"id":3}

-- rows o
--   {"id":1,"results":{"add":"2024-02-28 11:42:07.250","add_date":"2025-03-02","timestampadd":"2024-02-07 13:45:07.250","add_hours":"2024-02-29 05:00:00.000000","days":"29","months":"4","seconds":"-13288979","parts":"[2024, 1, 1, 5, 60, 29, 5]","clock":"[13, 45, 7, 4, 1706708707]","millisecond":"250","floor":"2024-01-31 13:00:00.000","floor_month":"2024-01-01 00:00:00.000","floor_week":"2024-01-28 00:00:00.000","ceil":"2024-02-01 00:00:00.000","format":"31/01/24 1:45 PM on Wed, 31 Jan 2024 13:45:07.250","instant":"2024-07-03 05:46:40.123","instant_hour":"5","instant_day":"2024-07-03 00:00:00.000","instant_date":"2024-07-03","instant_format":"2024-07-03 05:46","from_unixtime":"2024-07-03 05:46:40","unix":"1720012087","to_date":"2024-07-03","pattern":"2024-01-31 13:00:00.000","convert":"2024-07-03 14:38:07","cast":"2024-07-03 09:08:07","cast_date":"2024-02-29 00:00:00.000","compare":"TRUE","clock_is_late":"TRUE"}}
--   {"id":2,"results":{"add":"2021-02-01 21:57:00.000","add_date":"1971-01-02","timestampadd":"2021-01-17 00:00:00.000","add_hours":"1969-12-31 05:00:00.000000","days":"1153","months":"41","seconds":"662947201","parts":"[2021, 1, 1, 53, 365, 31, 4]","clock":"[0, 0, 0, 1, 1609632000]","millisecond":"0","floor":"2021-01-03 00:00:00.000","floor_month":"2021-01-01 00:00:00.000","floor_week":"2021-01-03 00:00:00.000","ceil":"2021-01-03 00:00:00.000","format":"03/01/21 12:00 AM on Sun, 3 Jan 2021 00:00:00.000","instant":"2023-11-14 17:13:20.999","instant_hour":"17","instant_day":"2023-11-14 00:00:00.000","instant_date":"2023-11-14","instant_format":"2023-11-14 17:13","from_unixtime":"2023-11-14 17:13:20","unix":"946702799","to_date":"1999-12-31","pattern":"2021-01-03 00:00:00.000","convert":"2000-01-01 05:29:59","cast":"1999-12-31 23:59:59","cast_date":"1969-12-31 00:00:00.000","compare":"FALSE","clock_is_late":"TRUE"}}
--   {"id":3,"results":{"add":null,"add_date":null,"timestampadd":null,"add_hours":null,"days":null,"months":null,"seconds":null,"parts":"[NULL, NULL, NULL, NULL, NULL, NULL, NULL]","clock":"[NULL, NULL, NULL, NULL, NULL]","millisecond":null,"floor":null,"floor_month":null,"floor_week":null,"ceil":null,"format":null,"instant":null,"instant_hour":null,"instant_day":null,"instant_date":null,"instant_format":null,"from_unixtime":null,"unix":null,"to_date":null,"pattern":null,"convert":null,"cast":null,"cast_date":null,"compare":null,"clock_is_late":null}}
