-- Functions of strings, on ordinary, empty and missing ones.

CREATE TABLE t (
  id INT, s STRING, n INT
) WITH ('connector' = 'filesystem', 'path' = '${input}/t', 'format' = 'json');
CREATE TABLE o (
  id INT, results MAP<STRING, STRING>
) WITH ('connector' = 'filesystem', 'path' = '${output}/o', 'format' = 'json');
INSERT INTO o SELECT id, MAP[
  'concat', s || '!' || CONCAT(s, '?'),
  'concat_ws', CONCAT_WS('-', 'x', s, 'y'),
  'length', CAST(CHAR_LENGTH(s) AS STRING),
  'case', UPPER(s) || LOWER(s),
  'initcap', INITCAP(s),
  'trim', TRIM(s) || '|' || LTRIM(s) || '|' || RTRIM(s) || '|' || TRIM(LEADING 'a' FROM s) || '|' || BTRIM(s, ' c'),
  'substring', SUBSTRING(s FROM n) || '|' || SUBSTR(s, n, 2) || '|' || SUBSTRING(s, 2, 100),
  'left', LEFT(s, n) || '|' || RIGHT(s, n),
  'overlay', OVERLAY(s PLACING 'XY' FROM 2 FOR 3),
  'position', CAST(POSITION('b' IN s) AS STRING),
  'locate', CAST(LOCATE(',', s, 8) AS STRING),
  'instr', CAST(INSTR(s, 'c') AS STRING),
  'starts', CAST(STARTSWITH(s, 'a') AS STRING),
  'replace', REPLACE(s, ',', ';;'),
  'reverse', REVERSE(s),
  'repeat', REPEAT(s, n),
  'lpad', LPAD(s, n, '*'),
  'rpad', RPAD(s, 15, 'xy'),
  'split', CAST(SPLIT(s, ',') AS STRING),
  'split_index', SPLIT_INDEX(s, ',', 1),
  'ascii', CAST(ASCII(s) AS STRING),
  'chr', CHR(n + 70),
  'base64', TO_BASE64(s),
  'hex', HEX(n) || HEX(s),
  'md5', MD5(s),
  'sha', SHA256(s),
  'like', CAST(s LIKE '%a_b%' AS STRING),
  'escape', CAST(s LIKE 'a#_b#%%' ESCAPE '#' AS STRING),
  'regexp', CAST(REGEXP(s, '\d+') AS STRING),
  'extract', REGEXP_EXTRACT(s, '(\w)[,_](\w)', 2),
  'extract_all', CAST(REGEXP_EXTRACT_ALL(s, '([a-c])') AS STRING),
  'count', CAST(REGEXP_COUNT(s, '[a-z]') AS STRING),
  'regexp_replace', REGEXP_REPLACE(s, '[, ]+', '-'),
  'varchar', CAST(s AS VARCHAR(3)),
  'url', URL_DECODE('a+b%C3%AB' || CAST(n AS STRING))
] FROM t;

-- file t/a.jsonl
--   {"id":1,"s":" Zoë a,b,,c ","n":3}
--   {"id":2,"s":"","n":0}
--   {"id":3}
--   {"id":4,"s":"a_b%c\\d 12","n":-2}

-- rows o
--   {"id":1,"results":{"concat":" Zoë a,b,,c ! Zoë a,b,,c ?","concat_ws":"x- Zoë a,b,,c -y","length":"12","case":" ZOË A,B,,C  zoë a,b,,c ","initcap":" Zoë A,B,,C ","trim":"Zoë a,b,,c|Zoë a,b,,c | Zoë a,b,,c| Zoë a,b,,c |Zoë a,b,,","substring":"oë a,b,,c |oë|Zoë a,b,,c ","left":" Zo|,c ","overlay":" XY a,b,,c ","position":"8","locate":"9","instr":"11","starts":"FALSE","replace":" Zoë a;;b;;;;c ","reverse":" c,,b,a ëoZ ","repeat":" Zoë a,b,,c  Zoë a,b,,c  Zoë a,b,,c ","lpad":" Zo","rpad":" Zoë a,b,,c xyx","split":"[ Zoë a, b, , c ]","split_index":"b","ascii":"32","chr":"I","base64":"IFpvw6sgYSxiLCxjIA==","hex":"3205A6FC3AB20612C622C2C6320","md5":"4098529b080b02317fc76568cee46538","sha":"49ec2d60a582712cbd7e106c6b0becf94d0327be4ed8afe07ebb9b3841c18c08","like":"TRUE","escape":"FALSE","regexp":"FALSE","extract":"b","extract_all":"[a, b, c]","count":"4","regexp_replace":"-Zoë-a-b-c-","varchar":" Zo","url":"a bë3"}}
--   {"id":2,"results":{"concat":"!?","concat_ws":"x--y","length":"0","case":"","initcap":"","trim":"||||","substring":"||","left":"|","overlay":"","position":"0","locate":"0","instr":"0","starts":"FALSE","replace":"","reverse":"","repeat":"","lpad":"","rpad":"xyxyxyxyxyxyxyx","split":"[]","split_index":null,"ascii":"0","chr":"F","base64":"","hex":"0","md5":"d41d8cd98f00b204e9800998ecf8427e","sha":"e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855","like":"FALSE","escape":"FALSE","regexp":"FALSE","extract":null,"extract_all":"[]","count":"0","regexp_replace":"","varchar":"","url":"a bë0"}}
--   {"id":3,"results":{"concat":null,"concat_ws":"x-y","length":null,"case":null,"initcap":null,"trim":null,"substring":null,"left":null,"overlay":null,"position":null,"locate":null,"instr":null,"starts":null,"replace":null,"reverse":null,"repeat":null,"lpad":null,"rpad":null,"split":null,"split_index":null,"ascii":null,"chr":null,"base64":null,"hex":null,"md5":null,"sha":null,"like":null,"escape":null,"regexp":null,"extract":null,"extract_all":null,"count":null,"regexp_replace":null,"varchar":null,"url":null}}
--   {"id":4,"results":{"concat":"a_b%c\\d 12!a_b%c\\d 12?","concat_ws":"x-a_b%c\\d 12-y","length":"10","case":"A_B%C\\D 12a_b%c\\d 12","initcap":"A_B%C\\D 12","trim":"a_b%c\\d 12|a_b%c\\d 12|a_b%c\\d 12|_b%c\\d 12|a_b%c\\d 12","substring":"12|12|_b%c\\d 12","left":"|","overlay":"aXYc\\d 12","position":"3","locate":"0","instr":"5","starts":"TRUE","replace":"a_b%c\\d 12","reverse":"21 d\\c%b_a","repeat":"","lpad":null,"rpad":"a_b%c\\d 12xyxyx","split":"[a_b%c\\d 12]","split_index":null,"ascii":"97","chr":"D","base64":"YV9iJWNcZCAxMg==","hex":"FFFFFFFFFFFFFFFE615F6225635C64203132","md5":"90774335fa705600a7ea1c478df49457","sha":"34b404b5c199eb962fe0d71e51a250aa48c738cc8f2141bab6fc77500254621e","like":"TRUE","escape":"TRUE","regexp":"TRUE","extract":"b","extract_all":"[a, b, c]","count":"4","regexp_replace":"a_b%c\\d-12","varchar":"a_b","url":"a bë-2"}}
