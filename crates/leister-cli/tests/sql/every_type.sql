-- Each flat type from CSV to CSV and to JSON, with a metadata column.

CREATE TABLE t (
  a TINYINT, b SMALLINT, c BIGINT, d FLOAT, e DOUBLE, f DECIMAL(38, 4), g BOOLEAN, h DATE, i TIME,
  j TIMESTAMP(6), k TIMESTAMP_LTZ(3), l STRING, m BYTES, origin STRING METADATA FROM 'file.name'
) WITH ('connector' = 'filesystem', 'path' = '${input}/t', 'format' = 'csv',
  'csv.null-literal' = '');
CREATE TABLE as_csv (
  a TINYINT, b SMALLINT, c BIGINT, d FLOAT, e DOUBLE, f DECIMAL(38, 4), g BOOLEAN, h DATE, i TIME,
  j TIMESTAMP(6), k TIMESTAMP_LTZ(3), l STRING, m BYTES, origin STRING
) WITH ('connector' = 'filesystem', 'path' = '${output}/as_csv', 'format' = 'csv');
CREATE TABLE as_json (
  a TINYINT, b SMALLINT, c BIGINT, d FLOAT, e DOUBLE, f DECIMAL(38, 4), g BOOLEAN, h DATE, i TIME,
  j TIMESTAMP(6), k TIMESTAMP_LTZ(3), l STRING, m BYTES, origin STRING
) WITH ('connector' = 'filesystem', 'path' = '${output}/as_json', 'format' = 'json');
INSERT INTO as_csv SELECT * FROM t;
INSERT INTO as_json SELECT * FROM t;

-- file t/a.csv
--   -128,300,9007199254740993,1.1,1e10,1234567890123456789012345678901234.5678,true,2026-02-28,23:59:58,2026-02-28 01:02:03.000456,2026-02-28 01:02:03.5Z,"say ""hi"", Zoë",aGk=
--   1,,,,-0.00001,-0.5,false,1969-12-31,,0001-01-01 00:00:00,,,

-- rows as_csv
--   -128,300,9007199254740993,1.1,1.0E10,1234567890123456789012345678901234.5678,true,2026-02-28,23:59:58,2026-02-28 01:02:03.000456,2026-02-28 01:02:03.5Z,"say ""hi"", Zoë",aGk=,a.csv
--   1,,,,-1.0E-5,-0.5000,false,1969-12-31,,0001-01-01 00:00:00,,,,a.csv

-- rows as_json
--   {"a":-128,"b":300,"c":9007199254740993,"d":1.1,"e":1.0E10,"f":1234567890123456789012345678901234.5678,"g":true,"h":"2026-02-28","i":"23:59:58","j":"2026-02-28 01:02:03.000456","k":"2026-02-28 01:02:03.5Z","l":"say \"hi\", Zoë","m":"aGk=","origin":"a.csv"}
--   {"a":1,"b":null,"c":null,"d":null,"e":-1.0E-5,"f":-0.5000,"g":false,"h":"1969-12-31","i":null,"j":"0001-01-01 00:00:00","k":null,"l":null,"m":null,"origin":"a.csv"}
