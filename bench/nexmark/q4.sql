-- The mean winning price of each category.
CREATE TABLE results (category BIGINT, price BIGINT) WITH (${sink});
INSERT INTO results
SELECT category, AVG(price) FROM (
  SELECT a.category, MAX(b.price) AS price
  FROM auction a JOIN bid b ON a.id = b.auction AND b.ts BETWEEN a.ts AND a.expires
  GROUP BY a.id, a.category
) GROUP BY category;
