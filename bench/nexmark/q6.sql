-- Each seller's mean winning price over the last ten auctions. Neither engine has OVER on a result
-- that updates, so the ten are a top-N.
CREATE TABLE results (seller BIGINT, price BIGINT) WITH (${sink});
CREATE VIEW won AS
SELECT a.id, a.seller, a.expires, MAX(b.price) AS price
FROM auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
GROUP BY a.id, a.seller, a.expires;
INSERT INTO results
SELECT seller, AVG(price) FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY seller ORDER BY expires DESC, id DESC) AS place FROM won
) WHERE place <= 10 GROUP BY seller;
