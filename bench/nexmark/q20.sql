-- The bids in one category, each with its auction.
CREATE TABLE results (
  auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, bid_ts TIMESTAMP(3), bid_extra STRING,
  item STRING, description STRING, opening BIGINT, reserve BIGINT, ts TIMESTAMP(3), expires TIMESTAMP(3),
  seller BIGINT, category BIGINT, extra STRING
) WITH (${sink});
INSERT INTO results
SELECT b.auction, b.bidder, b.price, b.channel, b.url, CAST(b.ts AS TIMESTAMP(3)), b.extra,
  a.item, a.description, a.opening, a.reserve, CAST(a.ts AS TIMESTAMP(3)), a.expires, a.seller, a.category, a.extra
FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10;
