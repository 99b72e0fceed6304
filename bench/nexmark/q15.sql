-- Each day's bids, bidders and auctions, at three levels of price.
CREATE TABLE results (
  dt STRING,
  bids BIGINT, bids_low BIGINT, bids_middle BIGINT, bids_high BIGINT,
  bidders BIGINT, bidders_low BIGINT, bidders_middle BIGINT, bidders_high BIGINT,
  auctions BIGINT, auctions_low BIGINT, auctions_middle BIGINT, auctions_high BIGINT
) WITH (${sink});
INSERT INTO results
SELECT DATE_FORMAT(ts, 'yyyy-MM-dd'),
  COUNT(*),
  COUNT(*) FILTER (WHERE price < 10000),
  COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(*) FILTER (WHERE price >= 1000000),
  COUNT(DISTINCT bidder),
  COUNT(DISTINCT bidder) FILTER (WHERE price < 10000),
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(DISTINCT bidder) FILTER (WHERE price >= 1000000),
  COUNT(DISTINCT auction),
  COUNT(DISTINCT auction) FILTER (WHERE price < 10000),
  COUNT(DISTINCT auction) FILTER (WHERE price >= 10000 AND price < 1000000),
  COUNT(DISTINCT auction) FILTER (WHERE price >= 1000000)
FROM bid GROUP BY DATE_FORMAT(ts, 'yyyy-MM-dd');
