-- Every bid with the day and minute to file it under. Leister has no PARTITIONED BY, so neither
-- engine makes the folders.
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP(3), extra STRING, dt STRING, hm STRING) WITH (${sink});
INSERT INTO results
SELECT auction, bidder, price, ts, extra, DATE_FORMAT(ts, 'yyyy-MM-dd'), DATE_FORMAT(ts, 'HH:mm') FROM bid;
