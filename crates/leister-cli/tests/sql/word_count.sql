-- Word count in one statement, into a table that is kept by key.

CREATE TABLE lines (
  line STRING
) WITH ('connector' = 'filesystem', 'path' = '${input}/lines', 'format' = 'raw');
CREATE TABLE counts (
  word STRING, n BIGINT, PRIMARY KEY (word) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = '${output}/counts', 'format' = 'csv');
INSERT INTO counts
SELECT word, COUNT(*) FROM lines CROSS JOIN UNNEST(SPLIT(line, ' ')) AS words (word)
WHERE word <> '' GROUP BY word;

-- file lines/a.txt
--   to be or
--   not  to be
--
--   that is

-- file lines/b.txt
--   to do is to be

-- rows counts
--   be,3
--   do,1
--   is,2
--   not,1
--   or,1
--   that,1
--   to,4
