-- Each click with the impression that it followed within ten minutes.
CREATE TABLE impressions (
  impression_id BIGINT, user_id BIGINT, ts BIGINT,
  shown AS TO_TIMESTAMP_LTZ(ts, 3),
  WATERMARK FOR shown AS shown - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/impressions', 'format' = 'json');

CREATE TABLE clicks (
  impression_id BIGINT, ts BIGINT,
  clicked AS TO_TIMESTAMP_LTZ(ts, 3),
  WATERMARK FOR clicked AS clicked - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = '${input}/clicks', 'format' = 'json');

CREATE TABLE delays (impression_id BIGINT, user_id BIGINT, delay_ms BIGINT)
WITH ('connector' = 'filesystem', 'path' = '${output}', 'format' = 'csv');

INSERT INTO delays
SELECT i.impression_id, i.user_id, c.ts - i.ts
FROM impressions i JOIN clicks c
ON i.impression_id = c.impression_id AND c.clicked BETWEEN i.shown AND i.shown + INTERVAL '10' MINUTE;
