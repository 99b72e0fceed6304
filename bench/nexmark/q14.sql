-- Bids in a range of prices, with the time of day and how often a letter occurs.
CREATE TABLE results (
  auction BIGINT, bidder BIGINT, price DECIMAL(23, 3), period_of_day STRING, ts TIMESTAMP(3), extra STRING, letters BIGINT
) WITH (${sink});
INSERT INTO results
SELECT auction, bidder, 0.908 * price,
  CASE WHEN HOUR(ts) BETWEEN 8 AND 18 THEN 'light' WHEN HOUR(ts) <= 6 OR HOUR(ts) >= 20 THEN 'night' ELSE 'other' END,
  ts, extra, CHAR_LENGTH(extra) - CHAR_LENGTH(REPLACE(extra, 'c', ''))
FROM bid WHERE 0.908 * price > 1000000 AND 0.908 * price < 50000000;
