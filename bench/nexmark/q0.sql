-- Every bid, as it is.
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP(3), extra STRING) WITH (${sink});
INSERT INTO results
SELECT auction, bidder, price, ts, extra FROM bid;
