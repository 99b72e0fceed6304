-- Each auction with its winning bid.
CREATE TABLE results (
  id BIGINT, item STRING, description STRING, opening BIGINT, reserve BIGINT, ts TIMESTAMP(3),
  expires TIMESTAMP(3), seller BIGINT, category BIGINT, extra STRING,
  bidder BIGINT, price BIGINT, bid_ts TIMESTAMP(3), bid_extra STRING
) WITH (${sink});
INSERT INTO results
SELECT id, item, description, opening, reserve, ts, expires, seller, category, extra, bidder, price, bid_ts, bid_extra
FROM (
  SELECT a.*, b.bidder, b.price, b.ts AS bid_ts, b.extra AS bid_extra,
    ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) AS place
  FROM auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
) WHERE place <= 1;
