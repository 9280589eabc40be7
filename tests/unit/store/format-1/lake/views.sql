-- DuckDB views of each run's newest committed revision. Every publish rewrites this
-- file. If the lake has moved, first run: SET VARIABLE lake = 'path/to/lake';

CREATE OR REPLACE VIEW runs AS
FROM (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/runs/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END)
QUALIFY revision = max(revision) OVER (PARTITION BY run_id);

CREATE OR REPLACE VIEW trials AS
SELECT t.* FROM runs
JOIN (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/trials/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END) t USING (run_id, revision);

CREATE OR REPLACE VIEW steps AS
SELECT s.* FROM trials t
JOIN (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/steps/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END) s
ON s.trial_id = t.trial_id AND s.revision = t.steps_revision;

CREATE OR REPLACE VIEW scores AS
SELECT t.* FROM runs
JOIN (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/scores/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END) t USING (run_id, revision);

CREATE OR REPLACE VIEW findings AS
SELECT t.* FROM runs
JOIN (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/findings/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END) t USING (run_id, revision);

CREATE OR REPLACE VIEW comparisons AS
SELECT t.* FROM runs
JOIN (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/comparisons/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END) t USING (run_id, revision);

CREATE OR REPLACE VIEW results AS
SELECT t.run_id, t.revision, t.trial_id, t.variant, t.seed, t.repeat, t.ending, t.tags, t.format_version, r.experiment, r.rehearsal, r.started_at, s."cache_read_tokens", s."cache_write_tokens", s."cost_usd", s."duration_s", s."first_write_call", s."followed", s."input_tokens", s."output_tokens", s."passed", s."quality", s."tool_calls", s."tool_errors", s."turns"
FROM runs r
JOIN (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/trials/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END) t USING (run_id, revision)
LEFT JOIN (
  SELECT trial_id, revision,
    arg_max(value, source = 'human') FILTER (check_name = 'cache_read_tokens') AS "cache_read_tokens",
    arg_max(value, source = 'human') FILTER (check_name = 'cache_write_tokens') AS "cache_write_tokens",
    arg_max(value, source = 'human') FILTER (check_name = 'cost_usd') AS "cost_usd",
    arg_max(value, source = 'human') FILTER (check_name = 'duration_s') AS "duration_s",
    arg_max(value, source = 'human') FILTER (check_name = 'first_write_call') AS "first_write_call",
    arg_max(value, source = 'human') FILTER (check_name = 'followed') AS "followed",
    arg_max(value, source = 'human') FILTER (check_name = 'input_tokens') AS "input_tokens",
    arg_max(value, source = 'human') FILTER (check_name = 'output_tokens') AS "output_tokens",
    arg_max(value, source = 'human') FILTER (check_name = 'passed') AS "passed",
    arg_max(value, source = 'human') FILTER (check_name = 'quality') AS "quality",
    arg_max(value, source = 'human') FILTER (check_name = 'tool_calls') AS "tool_calls",
    arg_max(value, source = 'human') FILTER (check_name = 'tool_errors') AS "tool_errors",
    arg_max(value, source = 'human') FILTER (check_name = 'turns') AS "turns"
  FROM (FROM read_parquet(
  coalesce(getvariable('lake'), 'data/lake') || '/scores/*.parquet', union_by_name = true, hive_partitioning = false)
  WHERE CASE WHEN format_version > 1 THEN error('This lake holds data in a format newer than 1. Upgrade abtrial to read it.') ELSE true END) GROUP BY ALL
) s ON s.trial_id = t.trial_id AND s.revision = t.revision;
