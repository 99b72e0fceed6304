-- A stream-table join: each page view with its user's latest zip code.
CREATE TABLE page_views (user_id BIGINT, url STRING, seen AS PROCTIME())
WITH ('connector' = 'filesystem', 'path' = '${input}/views', 'format' = 'json');

-- A later row replaces an earlier one.
CREATE TABLE users (user_id BIGINT, zip STRING, PRIMARY KEY (user_id) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = '${input}/users', 'format' = 'csv');

CREATE TABLE located (user_id BIGINT, url STRING, zip STRING)
WITH ('connector' = 'filesystem', 'path' = '${output}', 'format' = 'csv');

INSERT INTO located
SELECT v.user_id, v.url, u.zip
FROM page_views v LEFT JOIN users FOR SYSTEM_TIME AS OF v.seen AS u ON v.user_id = u.user_id;
