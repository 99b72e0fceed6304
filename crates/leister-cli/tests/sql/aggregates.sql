-- Every aggregate, with DISTINCT and FILTER. AVG of integers is an integer.

CREATE TABLE sales (
  k STRING, n INT, price DECIMAL(6, 2), weight DOUBLE, tag STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/sales', 'format' = 'csv',
  'csv.null-literal' = '');
CREATE TABLE totals (
  k STRING, all_rows BIGINT, with_n BIGINT, tags BIGINT, total INT, once INT, mean INT,
  money STRING, mean_price STRING, weight DOUBLE, least_n INT, last_tag STRING, big BIGINT,
  large_sum INT, PRIMARY KEY (k) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/totals', 'format' = 'csv');
CREATE TABLE overall (
  id INT, n BIGINT, kinds BIGINT, PRIMARY KEY (id) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/overall', 'format' = 'csv');
INSERT INTO totals
SELECT k, COUNT(*), COUNT(n), COUNT(DISTINCT tag), SUM(n), SUM(DISTINCT n), AVG(n),
  CAST(SUM(price) AS STRING), CAST(AVG(price) AS STRING), ROUND(SUM(weight), 6), MIN(n), MAX(tag),
  COUNT(*) FILTER (WHERE n > 1), SUM(n) FILTER (WHERE price > 2)
FROM sales GROUP BY k;
INSERT INTO overall SELECT 1, SUM(1), APPROX_COUNT_DISTINCT(k) FROM sales;

-- file sales/a.csv
--   a,1,2.50,0.1,x
--   b,5,10.00,0.2,y
--   a,2,0.25,0.3,x
--   c,,,,
--   a,2,7.10,,z
--   b,-6,1.01,2.5,y
--   d,9,3.33,1.0,w
--   b,4,1.01,0.5,q

-- rows overall
--   1,8,4

-- rows totals
--   a,3,3,2,5,3,1,9.85,3.283333,0.4,1,z,2,3
--   b,3,3,2,3,3,1,12.02,4.006667,3.2,-6,y,2,5
--   c,1,0,0,,,,,,,,,0,
--   d,1,1,1,9,9,9,3.33,3.330000,1.0,9,w,1,9
