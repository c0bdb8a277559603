-- The schema "semel". Run this in one transaction; running it again changes nothing.

DO $prelude$
BEGIN
  PERFORM pg_advisory_xact_lock(hashtextextended('semel.migrate', 0));
  IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'semel') THEN
    CREATE SCHEMA semel;
  END IF;
  IF NOT EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace
                 WHERE n.nspname = 'semel' AND p.proname = 'version') THEN
    CREATE FUNCTION semel.version() RETURNS integer LANGUAGE sql AS 'SELECT 0';
  END IF;
  -- version() is the lowest that may use the schema, and schema_version() the last step that has run.
  IF to_regprocedure('semel.schema_version()') IS NULL THEN
    CREATE FUNCTION semel.schema_version() RETURNS integer LANGUAGE sql AS 'SELECT semel.version()';
  END IF;
END
$prelude$;
