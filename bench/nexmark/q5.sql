-- The auctions with the most bids in ten seconds, every two seconds.
CREATE TABLE results (auction BIGINT, bids BIGINT) WITH (${sink});
CREATE VIEW counts AS
SELECT auction, COUNT(*) AS bids, window_start AS opens, window_end AS closes
FROM TABLE(HOP(TABLE bid, DESCRIPTOR(ts), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
GROUP BY auction, window_start, window_end;
INSERT INTO results
SELECT c.auction, c.bids
FROM counts c JOIN (SELECT MAX(bids) AS most, opens, closes FROM counts GROUP BY opens, closes) m
ON c.opens = m.opens AND c.closes = m.closes AND c.bids >= m.most;
