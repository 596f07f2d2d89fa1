-- The migration makes this a trigger of each table.
CREATE FUNCTION sealpoint.durable() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_catalog.set_config('synchronous_commit', 'on', true);
    RETURN NULL;
END
$$;

CREATE TABLE sealpoint.version (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    version integer NOT NULL
);

CREATE TABLE sealpoint.lock (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    epoch bigint NOT NULL,
    open boolean NOT NULL
);
INSERT INTO sealpoint.lock (epoch, open) VALUES (0, false);

CREATE TABLE sealpoint.vault (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    revision bigint NOT NULL,
    digest bytea NOT NULL,
    record bytea NOT NULL
);

CREATE TABLE sealpoint.statuses (
    replica text PRIMARY KEY,
    beat bigint NOT NULL,
    status bytea NOT NULL
);

CREATE TABLE sealpoint.cells (
    name bytea PRIMARY KEY,
    sealed bytea NOT NULL
);

CREATE TABLE sealpoint.messages (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    recipient text NOT NULL,
    sent timestamptz NOT NULL DEFAULT now(),
    sealed bytea NOT NULL
);

-- Fails on a standby, whose answers may be old.
CREATE FUNCTION sealpoint.timeline(OUT system bigint, OUT number bigint) LANGUAGE sql AS $$
    SELECT system_identifier, ('x' || substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8))::bit(32)::bigint
    FROM pg_control_system()
$$;

INSERT INTO sealpoint.version (version) VALUES (1);
