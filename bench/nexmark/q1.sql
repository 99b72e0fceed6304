-- Every bid, with its price in euros.
CREATE TABLE results (auction BIGINT, bidder BIGINT, price DECIMAL(23, 3), ts TIMESTAMP(3), extra STRING) WITH (${sink});
INSERT INTO results
SELECT auction, bidder, 0.908 * price, ts, extra FROM bid;
