-- A job with each kind of state that SQL has. It must stay as it is.
SET 'table.exec.state.ttl' = '36500 d';

CREATE TABLE hits (k INT, v INT, s STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'in/hits.csv', 'format' = 'csv');
CREATE TABLE rates (k INT, rate DECIMAL(9, 2), ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'in/rates.jsonl', 'format' = 'json');

CREATE TABLE totals (k INT, n BIGINT, total INT, mean DOUBLE, least STRING, kinds BIGINT, about BIGINT, PRIMARY KEY (k) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = 'out/totals', 'format' = 'csv');
CREATE TABLE ranks (place BIGINT, s STRING, top DECIMAL(9, 2), n BIGINT, PRIMARY KEY (place) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = 'out/ranks', 'format' = 'json');
CREATE TABLE events (kind STRING, ts TIMESTAMP(3), k INT, n BIGINT)
WITH ('connector' = 'filesystem', 'path' = 'out/events', 'format' = 'csv');

CREATE VIEW latest AS SELECT k, rate, ts FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) AS age FROM rates
) WHERE age = 1;

INSERT INTO totals
SELECT k, COUNT(*), SUM(v), AVG(CAST(v AS DOUBLE)), MIN(s), COUNT(DISTINCT v), APPROX_COUNT_DISTINCT(s) FROM hits GROUP BY k;

INSERT INTO ranks SELECT place, s, top, n FROM (
  SELECT *, ROW_NUMBER() OVER (ORDER BY n DESC, s) AS place FROM (
    SELECT s, MAX(rate) AS top, COUNT(*) AS n FROM hits h LEFT JOIN latest l ON h.k = l.k GROUP BY s
  )
) WHERE place <= 3;

INSERT INTO events
SELECT 'hop', window_start, k, COUNT(DISTINCT s)
FROM HOP(TABLE hits, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '30' SECOND) GROUP BY window_start, window_end, k
UNION ALL
SELECT 'session', window_start, k, COUNT(*)
FROM SESSION(TABLE hits PARTITION BY k, DESCRIPTOR(ts), INTERVAL '6' SECOND) GROUP BY window_start, window_end, k
UNION ALL
SELECT 'interval', h.ts, h.k, CAST(r.rate AS BIGINT)
FROM hits h LEFT JOIN rates r ON h.k = r.k AND r.ts BETWEEN h.ts - INTERVAL '5' SECOND AND h.ts + INTERVAL '5' SECOND
UNION ALL
SELECT 'temporal', h.ts, h.k, CAST(l.rate AS BIGINT) FROM hits h JOIN latest FOR SYSTEM_TIME AS OF h.ts l ON h.k = l.k
UNION ALL
SELECT 'over', ts, k, CAST(SUM(v) OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 3 PRECEDING AND CURRENT ROW) AS BIGINT) FROM hits;
