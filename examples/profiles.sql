-- A table-table join: each user's latest profile with that user's latest settings, kept up to date.
CREATE TABLE profile_changes (user_id BIGINT, name STRING, seen AS PROCTIME())
WITH ('connector' = 'filesystem', 'path' = '${input}/profiles', 'format' = 'json');

CREATE TABLE setting_changes (user_id BIGINT, locale STRING, seen AS PROCTIME())
WITH ('connector' = 'filesystem', 'path' = '${input}/settings', 'format' = 'json');

CREATE TABLE users (user_id BIGINT, name STRING, locale STRING, PRIMARY KEY (user_id) NOT ENFORCED)
WITH ('connector' = 'filesystem', 'path' = '${output}', 'format' = 'csv');

CREATE VIEW profiles AS SELECT user_id, name FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY user_id ORDER BY seen DESC) AS age FROM profile_changes
) WHERE age = 1;

CREATE VIEW settings AS SELECT user_id, locale FROM (
  SELECT *, ROW_NUMBER() OVER (PARTITION BY user_id ORDER BY seen DESC) AS age FROM setting_changes
) WHERE age = 1;

INSERT INTO users
SELECT p.user_id, p.name, s.locale FROM profiles p JOIN settings s ON p.user_id = s.user_id;
