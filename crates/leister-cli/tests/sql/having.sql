-- A group that stops meeting HAVING is deleted. An alias may be the name of a column.

CREATE TABLE sales (
  k STRING, n INT, price DECIMAL(6, 2), weight DOUBLE, tag STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/sales', 'format' = 'csv',
  'csv.null-literal' = '');
CREATE TABLE small (
  k STRING, n INT, share INT, PRIMARY KEY (k) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/small', 'format' = 'csv');
CREATE TABLE parities (
  odd INT, k STRING, n BIGINT, PRIMARY KEY (odd, k) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/parities', 'format' = 'csv');
CREATE TABLE tags (
  tag STRING, PRIMARY KEY (tag) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/tags', 'format' = 'csv');
INSERT INTO small
SELECT s.k, SUM(n) AS n, 100 / (SUM(n) + 1) FROM sales s GROUP BY s.k HAVING SUM(n) BETWEEN 0 AND 4;
INSERT INTO parities
SELECT MOD(n, 2) AS n, UPPER(k), COUNT(*) FROM sales WHERE n > 0 GROUP BY MOD(n, 2), UPPER(k);
INSERT INTO tags SELECT DISTINCT tag FROM sales WHERE tag <> '';

-- file sales/a.csv
--   a,1,2.50,0.1,x
--   b,5,10.00,0.2,y
--   a,2,0.25,0.3,x
--   c,,,,
--   a,2,7.10,,z
--   b,-6,1.01,2.5,y
--   d,9,3.33,1.0,w
--   b,4,1.01,0.5,q

-- rows parities
--   0,A,2
--   0,B,1
--   1,A,1
--   1,B,1
--   1,D,1

-- rows small
--   b,3,25

-- rows tags
--   q
--   w
--   x
--   y
--   z
