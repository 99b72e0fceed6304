-- How many bids each bidder makes in each session.
CREATE TABLE results (bidder BIGINT, bids BIGINT, opens TIMESTAMP(3), closes TIMESTAMP(3)) WITH (${sink});
INSERT INTO results
SELECT bidder, COUNT(*), window_start, window_end
FROM TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(ts), INTERVAL '10' SECOND))
GROUP BY bidder, window_start, window_end;
