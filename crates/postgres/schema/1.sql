-- The migration makes this a trigger of most tables.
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

-- Where the copy of each replica's audit chain ends.
CREATE TABLE sealpoint.chains (
    replica text COLLATE "C" PRIMARY KEY,
    segment bigint NOT NULL,
    length bigint NOT NULL,
    tip bytea NOT NULL,
    head bytea
);

CREATE TABLE sealpoint.pieces (
    replica text COLLATE "C",
    segment bigint,
    start bigint,
    bytes bytea NOT NULL,
    PRIMARY KEY (replica, segment, start)
);
ALTER TABLE sealpoint.pieces ALTER bytes SET STORAGE EXTERNAL, SET (toast_tuple_target = 8160);

-- Gives the open epoch, -1 under a lock, or NULL if the chain does not end at old_tip.
-- A function keeps its plans, also behind a pooler.
CREATE FUNCTION sealpoint.append(
    who text, old_tip bytea, new_segment bigint, new_length bigint, new_tip bytea, added bytea,
    new_head bytea
) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM pg_catalog.set_config('synchronous_commit', 'on', true);
    END IF;
    IF old_tip = '' THEN
        INSERT INTO sealpoint.chains VALUES (who, 0, 0, '') ON CONFLICT DO NOTHING;
    END IF;
    UPDATE sealpoint.chains
    SET segment = new_segment, length = new_length, tip = new_tip, head = coalesce(new_head, head)
    WHERE replica = who AND tip = old_tip;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    IF added <> '' THEN
        INSERT INTO sealpoint.pieces VALUES (who, new_segment, new_length - length(added), added);
    END IF;
    RETURN coalesce((SELECT epoch FROM sealpoint.lock WHERE open), -1);
END
$$;

-- One that was removed has no bytes.
CREATE TABLE sealpoint.recordings (
    name text COLLATE "C" PRIMARY KEY,
    number bigint NOT NULL UNIQUE,
    voucher text NOT NULL,
    bytes bytea
);
ALTER TABLE sealpoint.recordings ALTER bytes SET STORAGE EXTERNAL;

CREATE TABLE sealpoint.recorded (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    last bigint NOT NULL
);
INSERT INTO sealpoint.recorded (last) VALUES (0);

-- The row lock makes numbers commit in order, and the clock keeps a failover from giving one twice.
CREATE FUNCTION sealpoint.next_recording() RETURNS bigint LANGUAGE sql AS $$
    UPDATE sealpoint.recorded
    SET last = greatest(last + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint)
    RETURNING last
$$;

INSERT INTO sealpoint.version (version) VALUES (1);
