-- The highest bids of every ten seconds.
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP(3), extra STRING) WITH (${sink});
INSERT INTO results
SELECT b.auction, b.bidder, b.price, b.ts, b.extra
FROM bid b JOIN (
  SELECT MAX(price) AS price, window_end AS closes
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(ts), INTERVAL '10' SECOND)) GROUP BY window_start, window_end
) m ON b.price = m.price AND b.ts BETWEEN m.closes - INTERVAL '10' SECOND AND m.closes;
