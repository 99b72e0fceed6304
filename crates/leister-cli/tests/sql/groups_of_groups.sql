-- A GROUP BY over another's results takes each old result back. A group with no rows left is deleted.

CREATE TABLE sales (k STRING, n INT, price DECIMAL(6, 2))
WITH ('connector' = 'filesystem', 'path' = '${input}/sales', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE sizes (
  size BIGINT, keys BIGINT, priced BIGINT, total DECIMAL(38, 2), mean INT, PRIMARY KEY (size) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/sizes', 'format' = 'csv', 'csv.null-literal' = '');
CREATE TABLE sums (n INT, PRIMARY KEY (n) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = '${output}/sums', 'format' = 'csv');
CREATE VIEW by_key AS SELECT k, COUNT(*) AS size, SUM(n) AS n, SUM(price) AS price FROM sales GROUP BY k;
INSERT INTO sizes SELECT size, COUNT(*), COUNT(price), SUM(price), AVG(n) FROM by_key GROUP BY size;
INSERT INTO sums SELECT DISTINCT n FROM by_key WHERE n > 0;

-- file sales/a.csv
--   a,1,2.51
--   b,5,10.01
--   c,7,
--   a,2,0.25
--   b,-6,1.01
--   d,9,3.33
--   a,4,7.10
--   c,0,
--   b,-4,1.01
--   d,1,1.11
--   e,3,
--   e,4,
--   d,1,1.11
--   d,1,1.11

-- rows sizes
--   2,2,0,,7
--   3,2,2,21.89,1
--   4,1,1,6.66,12

-- rows sums
--   12
--   7
