-- Each bidder's last bid on each auction.
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, ts TIMESTAMP(3), extra STRING) WITH (${sink});
INSERT INTO results
SELECT auction, bidder, price, channel, url, ts, extra FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) AS place FROM bid
) WHERE place <= 1;
