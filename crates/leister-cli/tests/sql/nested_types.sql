-- Rows, arrays and maps: read from JSON, taken apart, unnested and written.

CREATE TABLE orders (
  id INT, buyer ROW<name STRING, home ROW<city STRING>, tags ARRAY<STRING>>,
  items ARRAY<ROW<sku STRING, price DECIMAL(5, 2)>>, extra MAP<STRING, INT>
) WITH ('connector' = 'filesystem', 'path' = '${input}/orders', 'format' = 'json');
CREATE TABLE parts (
  id INT, city STRING, first_tag STRING, sku STRING, gift INT, n INT, vip BOOLEAN,
  made ROW<a INT, b ARRAY<INT>>, shown STRING
) WITH ('connector' = 'filesystem', 'path' = '${output}/parts', 'format' = 'json');
CREATE TABLE items (
  id INT, sku STRING, price DECIMAL(5, 2)
) WITH ('connector' = 'filesystem', 'path' = '${output}/items', 'format' = 'csv');
CREATE TABLE tags (
  id INT, tag STRING, place INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/tags', 'format' = 'csv');
CREATE TABLE extras (
  id INT, k STRING, v INT
) WITH ('connector' = 'filesystem', 'path' = '${output}/extras', 'format' = 'csv');
INSERT INTO parts
SELECT id, o.buyer.home.city, buyer.tags[1], items[2].sku, extra['gift'], CARDINALITY(items),
  ARRAY_CONTAINS(buyer.tags, 'vip'), ROW(id, ARRAY[id, 7]), CAST(buyer AS STRING)
FROM orders o;
INSERT INTO items SELECT id, i.sku, i.price FROM orders LEFT JOIN UNNEST(items) AS i ON TRUE;
INSERT INTO tags SELECT id, tag, place FROM orders o, UNNEST(o.buyer.tags) WITH ORDINALITY AS t (tag, place);
INSERT INTO extras SELECT id, k, v FROM orders, UNNEST(extra) AS e (k, v);

-- file orders/a.jsonl
--   {"id":1,"buyer":{"name":"Ann","home":{"city":"Oslo"},"tags":["new","vip"]},"items":[{"sku":"a","price":1.5},{"sku":"b","price":20}],"extra":{"gift":1}}
--   {"id":2,"buyer":null,"items":[],"extra":{}}
--   {"id":3,"buyer":{"name":"Cid","tags":[null,"x"]},"unknown":[1,{}]}

-- rows extras
--   1,gift,1

-- rows items
--   1,a,1.50
--   1,b,20.00
--   2,,
--   3,,

-- rows parts
--   {"id":1,"city":"Oslo","first_tag":"new","sku":"b","gift":1,"n":2,"vip":true,"made":{"a":1,"b":[1,7]},"shown":"(Ann, (Oslo), [new, vip])"}
--   {"id":2,"city":null,"first_tag":null,"sku":null,"gift":null,"n":0,"vip":null,"made":{"a":2,"b":[2,7]},"shown":null}
--   {"id":3,"city":null,"first_tag":null,"sku":null,"gift":null,"n":null,"vip":false,"made":{"a":3,"b":[3,7]},"shown":"(Cid, NULL, [NULL, x])"}

-- rows tags
--   1,new,1
--   1,vip,2
--   3,,1
--   3,x,2
