-- Each user's page views in each hour of event time, from JSON with ts in epoch milliseconds.
CREATE TABLE page_views (
  user_id BIGINT, url STRING, ts BIGINT,
  seen AS TO_TIMESTAMP_LTZ(ts, 3),
  WATERMARK FOR seen AS seen - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}', 'format' = 'json');

CREATE TABLE hourly (start_ms BIGINT, user_id BIGINT, n BIGINT)
WITH ('connector' = 'filesystem', 'path' = '${output}', 'format' = 'csv');

INSERT INTO hourly
SELECT EXTRACT(EPOCH FROM window_start) * 1000, user_id, COUNT(*)
FROM TUMBLE(TABLE page_views, DESCRIPTOR(seen), INTERVAL '1' HOUR)
GROUP BY window_start, window_end, user_id;
