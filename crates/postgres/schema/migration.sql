SET LOCAL search_path = pg_catalog;
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = 0;

DO $migration$
DECLARE
    steps text[] := ARRAY[:steps];
    reached integer := 0;
    bare regclass;
BEGIN
    -- "sealpoin" in ASCII.
    PERFORM pg_advisory_xact_lock(x'7365616c706f696e'::bigint);
    -- Every replica's statements would queue behind a step that waits for a table.
    SET LOCAL lock_timeout = '2s';

    -- IF NOT EXISTS would need the right to create schemas.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'sealpoint') THEN
        CREATE SCHEMA sealpoint;
    END IF;
    IF EXISTS (SELECT FROM pg_tables WHERE schemaname = 'sealpoint' AND tablename = 'version') THEN
        SELECT version INTO STRICT reached FROM sealpoint.version;
    END IF;
    IF reached >= cardinality(steps) THEN
        RETURN;
    END IF;
    FOR step IN reached + 1 .. cardinality(steps) LOOP
        EXECUTE steps[step];
    END LOOP;

    -- A commit waits for the disk whatever the server's default. A message may be lost, and `append`
    -- sees to its own tables, since their triggers would cost each call a quarter of a commit.
    FOR bare IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'sealpoint'::regnamespace AND relkind = 'r'
            AND relname NOT IN ('messages', 'chains', 'pieces')
            AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_class.oid AND tgname = 'durable')
    LOOP
        EXECUTE format(
            $$CREATE TRIGGER durable BEFORE INSERT OR UPDATE OR DELETE ON %s
              WHEN (current_setting('synchronous_commit') = 'off') EXECUTE FUNCTION sealpoint.durable()$$,
            bare
        );
    END LOOP;
    UPDATE sealpoint.version SET version = cardinality(steps);
END
$migration$;
