-- How many bids each bidder makes in ten seconds of the machine's clock.
CREATE TABLE results (bidder BIGINT, bids BIGINT, opens TIMESTAMP(3), closes TIMESTAMP(3)) WITH (${sink});
CREATE VIEW clocked AS SELECT bidder, PROCTIME() AS seen FROM bid;
INSERT INTO results
SELECT bidder, COUNT(*), window_start, window_end
FROM TABLE(TUMBLE(TABLE clocked, DESCRIPTOR(seen), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end;
