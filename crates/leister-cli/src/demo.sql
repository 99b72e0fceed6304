-- Orders as a shop might see them: 20,000 a second.
CREATE TABLE orders (
  country INT,
  customer INT,
  price DECIMAL(6, 2),
  placed TIMESTAMP_LTZ(3),
  WATERMARK FOR placed AS placed - INTERVAL '0.2' SECOND
) WITH (
  'connector' = 'datagen', 'rows-per-second' = '20000', 'number-of-rows' = '120000',
  'fields.country.min' = '1', 'fields.country.max' = '3',
  'fields.customer.min' = '1', 'fields.customer.max' = '50000',
  'fields.price.min' = '1', 'fields.price.max' = '200',
  'fields.placed.max-past' = '200 ms'
);

-- What each customer has spent, as state to look up.
CREATE MATERIALIZED VIEW customers AS
SELECT customer, COUNT(*) AS orders, SUM(price) AS spent FROM orders GROUP BY customer;

-- Sales in each second and country.
SELECT DATE_FORMAT(window_start, 'HH:mm:ss') AS `second`,
       ARRAY['Brazil', 'India', 'Norway'][country] AS country,
       COUNT(*) AS orders, COUNT(DISTINCT customer) AS customers, SUM(price) AS revenue
FROM TUMBLE(TABLE orders, DESCRIPTOR(placed), INTERVAL '1' SECOND)
GROUP BY window_start, window_end, country;
