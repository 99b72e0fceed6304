-- Every bid with a value from a bounded side input. Flink cannot look rows up in files, so this
-- is a regular join.
CREATE TABLE results (auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP(3), label STRING) WITH (${sink});
CREATE TABLE side (id BIGINT, label STRING)
WITH ('connector' = 'filesystem', 'path' = '${input}/side', 'format' = 'json');
INSERT INTO results
SELECT b.auction, b.bidder, b.price, b.ts, s.label FROM bid b JOIN side s ON MOD(b.auction, 10000) = s.id;
