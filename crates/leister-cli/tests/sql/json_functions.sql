-- Functions of JSON text, which give null for what is missing or malformed.

CREATE TABLE t (
  id INT, j STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/t', 'format' = 'json');
CREATE TABLE o (
  id INT, results MAP<STRING, STRING>
) WITH ('connector' = 'filesystem', 'path' = '${output}/o', 'format' = 'json');
INSERT INTO o SELECT id, MAP[
  'value', JSON_VALUE(j, '$.a.b[0]'),
  'typed', CAST(JSON_VALUE(j, '$.a.b[0]' RETURNING INTEGER) + 1 AS STRING),
  'quoted', JSON_VALUE(j, '$.a.b[1].[''c d'']'),
  'truth', JSON_VALUE(j, '$.t'),
  'not_scalar', JSON_VALUE(j, '$.a'),
  'query', JSON_QUERY(j, '$.a'),
  'exists', CAST(JSON_EXISTS(j, '$.t') AS STRING),
  'is_json', CAST(j IS JSON AS STRING),
  'object', JSON_OBJECT('id' VALUE id, 'inner' VALUE JSON_OBJECT('k' VALUE 'v'), 'a' VALUE j),
  'string', JSON_STRING(ARRAY[id, 2])
] FROM t;

-- file t/a.jsonl
--   {"id":1,"j":"{\"a\": {\"b\": [10, {\"c d\": \"x\\\"y\"}]}, \"t\": true, \"n\": null}"}
--   {"id":2,"j":{"a":{"b":[2]}}}
--   {"id":3,"j":"{oops"}
--   {"id":4}

-- rows o
--   {"id":1,"results":{"value":"10","typed":"11","quoted":"x\"y","truth":"true","not_scalar":null,"query":"{\"b\":[10,{\"c d\":\"x\\\"y\"}]}","exists":"TRUE","is_json":"TRUE","object":"{\"a\":\"{\\\"a\\\": {\\\"b\\\": [10, {\\\"c d\\\": \\\"x\\\\\\\"y\\\"}]}, \\\"t\\\": true, \\\"n\\\": null}\",\"id\":1,\"inner\":{\"k\":\"v\"}}","string":"[1,2]"}}
--   {"id":2,"results":{"value":"2","typed":"3","quoted":null,"truth":null,"not_scalar":null,"query":"{\"b\":[2]}","exists":"FALSE","is_json":"TRUE","object":"{\"a\":\"{\\\"a\\\":{\\\"b\\\":[2]}}\",\"id\":2,\"inner\":{\"k\":\"v\"}}","string":"[2,2]"}}
--   {"id":3,"results":{"value":null,"typed":null,"quoted":null,"truth":null,"not_scalar":null,"query":null,"exists":"FALSE","is_json":"FALSE","object":"{\"a\":\"{oops\",\"id\":3,\"inner\":{\"k\":\"v\"}}","string":"[3,2]"}}
--   {"id":4,"results":{"value":null,"typed":null,"quoted":null,"truth":null,"not_scalar":null,"query":null,"exists":null,"is_json":"FALSE","object":"{\"a\":null,\"id\":4,\"inner\":{\"k\":\"v\"}}","string":"[4,2]"}}
