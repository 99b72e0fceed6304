-- Counts the words in text files. Kill it and run it again: the counts are exact.
CREATE TABLE lines (line STRING)
WITH ('connector' = 'filesystem', 'path' = '${input}', 'format' = 'raw');

CREATE TABLE counts (word STRING, n BIGINT, PRIMARY KEY (word) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = '${output}', 'format' = 'csv');

INSERT INTO counts
SELECT word, COUNT(*)
FROM lines CROSS JOIN UNNEST(SPLIT(REPLACE(line, CHR(9), ' '), ' ')) AS words (word)
WHERE word <> ''
GROUP BY word;
