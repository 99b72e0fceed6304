-- Arithmetic, casts and functions of numbers. A cast to a string shows a decimal's scale.

CREATE TABLE t (
  id INT, i INT, d DECIMAL(7, 3), x DOUBLE, s STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/t', 'format' = 'json');
CREATE TABLE o (
  id INT, results MAP<STRING, STRING>
) WITH ('connector' = 'filesystem', 'path' = '${output}/o', 'format' = 'json');
INSERT INTO o SELECT id, MAP[
  'divide', CAST(i / 2 AS STRING),
  'modulo', CAST(i % 4 AS STRING),
  'mixed', CAST(i * 1.5 + 2 AS STRING),
  'sum', CAST(d + 0.00001 AS STRING),
  'product', CAST(d * d AS STRING),
  'quotient', CAST(d / 3 AS STRING),
  'remainder', CAST(MOD(d, 0.2) AS STRING),
  'guarded', CAST(CASE WHEN i <> 0 AND 14 / i > 1 THEN 100 / i ELSE -1 END AS STRING),
  'double', CAST(x / 4 + d AS STRING),
  'infinite', CAST(x / (i - i) AS STRING),
  'negative', CAST(-d AS STRING),
  'abs', CAST(ABS(d) AS STRING),
  'sign', CAST(SIGN(i) AS STRING),
  'floor', CAST(FLOOR(d) AS STRING),
  'ceil', CAST(CEIL(x) AS STRING),
  'round', CAST(ROUND(d, 2) AS STRING),
  'round_double', CAST(ROUND(x, 2) AS STRING),
  'round_whole', CAST(ROUND(x) AS STRING),
  'round_tens', CAST(ROUND(i, -1) AS STRING),
  'truncate', CAST(TRUNCATE(d, 1) AS STRING),
  'power', CAST(POWER(i, 2) AS STRING),
  'sqrt', CAST(ROUND(SQRT(ABS(x)), 5) AS STRING),
  'log', CAST(ROUND(LN(ABS(x)) + LOG10(100) + LOG2(8) + LOG(2, 16) + EXP(1) + SIN(x) + PI(), 5) AS STRING),
  'to_int', CAST(CAST(x AS INT) AS STRING),
  'from_decimal', CAST(CAST(d AS BIGINT) AS STRING),
  'to_decimal', CAST(CAST(x AS DECIMAL(12, 2)) AS STRING),
  'to_float', CAST(CAST(d AS FLOAT) AS STRING),
  'try', CAST(TRY_CAST(s AS INT) AS STRING),
  'try_decimal', CAST(TRY_CAST(s AS DECIMAL(4, 2)) AS STRING),
  'coalesce', CAST(COALESCE(i, d, 9) AS STRING),
  'nullif', CAST(NULLIF(i, 7) AS STRING),
  'if', CAST(IF(i > 0, 'up', 'down') AS STRING),
  'simple_case', CAST(CASE i WHEN 7 THEN 'seven' WHEN 0 THEN 'none' END AS STRING),
  'greatest', CAST(GREATEST(i, 1, -9) AS STRING),
  'in', CAST(i IN (7, 0) AS STRING),
  'not_in', CAST(i NOT IN (7, 8) AS STRING),
  'between', CAST(x NOT BETWEEN 0 AND 3 AS STRING),
  'distinct', CAST(i IS DISTINCT FROM 7 AS STRING),
  'logic', CAST((i > 0 OR x > 0) IS NOT TRUE AS STRING),
  'boolean', CAST(CAST(i > 0 AS INT) AS STRING)
] FROM t;

-- file t/a.jsonl
--   {"id":1,"i":7,"d":12.345,"x":2.5,"s":" 42 "}
--   {"id":2,"i":-7,"d":-0.5,"x":-1.005,"s":"3.9"}
--   {"id":3}
--   {"id":4,"i":0,"d":0,"x":12345678.9,"s":"no"}

-- rows o
--   {"id":1,"results":{"divide":"3","modulo":"3","mixed":"12.5","sum":"12.34501","product":"152.399025","quotient":"4.11500000000000","remainder":"0.145","guarded":"14","double":"12.97","infinite":"Infinity","negative":"-12.345","abs":"12.345","sign":"1","floor":"12","ceil":"3.0","round":"12.35","round_double":"2.5","round_whole":"3.0","round_tens":"10","truncate":"12.3","power":"49.0","sqrt":"1.58114","log":"16.37464","to_int":"2","from_decimal":"12","to_decimal":"2.50","to_float":"12.345","try":"42","try_decimal":"42.00","coalesce":"7.000","nullif":null,"if":"up","simple_case":"seven","greatest":"7","in":"TRUE","not_in":"FALSE","between":"FALSE","distinct":"FALSE","logic":"FALSE","boolean":"1"}}
--   {"id":2,"results":{"divide":"-3","modulo":"-3","mixed":"-8.5","sum":"-0.49999","product":"0.250000","quotient":"-0.16666666666667","remainder":"-0.100","guarded":"-1","double":"-0.75125","infinite":"-Infinity","negative":"0.500","abs":"0.500","sign":"-1","floor":"-1","ceil":"-1.0","round":"-0.50","round_double":"-1.01","round_whole":"-1.0","round_tens":"-10","truncate":"-0.5","power":"49.0","sqrt":"1.0025","log":"14.0207","to_int":"-1","from_decimal":"0","to_decimal":"-1.01","to_float":"-0.5","try":"3","try_decimal":"3.90","coalesce":"-7.000","nullif":"-7","if":"down","simple_case":null,"greatest":"1","in":"FALSE","not_in":"TRUE","between":"TRUE","distinct":"TRUE","logic":"TRUE","boolean":"0"}}
--   {"id":3,"results":{"divide":null,"modulo":null,"mixed":null,"sum":null,"product":null,"quotient":null,"remainder":null,"guarded":"-1","double":null,"infinite":null,"negative":null,"abs":null,"sign":null,"floor":null,"ceil":null,"round":null,"round_double":null,"round_whole":null,"round_tens":null,"truncate":null,"power":null,"sqrt":null,"log":null,"to_int":null,"from_decimal":null,"to_decimal":null,"to_float":null,"try":null,"try_decimal":null,"coalesce":"9.000","nullif":null,"if":"down","simple_case":null,"greatest":null,"in":null,"not_in":null,"between":null,"distinct":"TRUE","logic":"TRUE","boolean":null}}
--   {"id":4,"results":{"divide":"0","modulo":"0","mixed":"2.0","sum":"0.00001","product":"0.000000","quotient":"0.00000000000000","remainder":"0.000","guarded":"-1","double":"3086419.725","infinite":"Infinity","negative":"0.000","abs":"0.000","sign":"0","floor":"0","ceil":"1.2345679E7","round":"0.00","round_double":"1.23456789E7","round_whole":"1.2345679E7","round_tens":"0","truncate":"0.0","power":"0.0","sqrt":"3513.64183","log":"30.29138","to_int":"12345678","from_decimal":"0","to_decimal":"12345678.90","to_float":"0.0","try":null,"try_decimal":null,"coalesce":"0.000","nullif":"0","if":"down","simple_case":"none","greatest":"1","in":"TRUE","not_in":"TRUE","between":"TRUE","distinct":"TRUE","logic":"FALSE","boolean":"0"}}
