-- Each auction's and day's bids and prices.
CREATE TABLE results (
  auction BIGINT, dt STRING, bids BIGINT, bids_low BIGINT, bids_middle BIGINT, bids_high BIGINT,
  lowest BIGINT, highest BIGINT, mean BIGINT, total BIGINT
) WITH (${sink});
INSERT INTO results
SELECT auction, DATE_FORMAT(ts, 'yyyy-MM-dd'),
  COUNT(*),
  COUNT(*) FILTER (WHERE price < 10000),
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(*) FILTER (WHERE price >= 1000000),
  MIN(price), MAX(price), AVG(price), SUM(price)
FROM bid GROUP BY auction, DATE_FORMAT(ts, 'yyyy-MM-dd');
