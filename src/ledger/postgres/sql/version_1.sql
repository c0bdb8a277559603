-- The gateway's keys. The states are 0 running, 1 finished, 2 unknown, 3 not kept and 4 repeatable. What came from a
-- request is bytea, so that no one request's encoding can fail a whole batch.
CREATE TABLE semel.keys (
  digest        uuid PRIMARY KEY,
  attempt       bigint NOT NULL,
  lease_until   timestamptz NOT NULL,
  expires_at    timestamptz NOT NULL,
  created_at    timestamptz NOT NULL,
  retention     interval NOT NULL,
  state         smallint NOT NULL,
  status        smallint,
  transactional boolean NOT NULL,
  fingerprint   bytea NOT NULL,
  tenant        bytea NOT NULL,
  principal     bytea NOT NULL,
  use_case      bytea NOT NULL,
  key           bytea NOT NULL,
  request       bytea NOT NULL,
  headers       bytea,
  body          bytea
);
CREATE INDEX keys_answered ON semel.keys (expires_at) WHERE status IS NOT NULL;
CREATE INDEX keys_unanswered ON semel.keys (expires_at) WHERE status IS NULL;

-- The fence: an attempt can commit for as long as its row is here. It is apart from its key so that a lease's renewal
-- never writes the row that the application writes, and so that an application never locks a row of a batch.
CREATE TABLE semel.attempts (
  digest  uuid NOT NULL,
  attempt bigint NOT NULL,
  lease   interval,
  status  smallint,
  headers bytea,
  body    bytea,
  PRIMARY KEY (digest, attempt)
) WITH (fillfactor = 50);

-- Always empty, so a row of semel.once that still refers to it fails its commit.
CREATE TABLE semel.nothing (unfinished boolean PRIMARY KEY CHECK (false));

CREATE TABLE semel.once (
  key         text COLLATE "C" NOT NULL,
  principal   text COLLATE "C" NOT NULL,
  use_case    text COLLATE "C" NOT NULL,
  tenant      text COLLATE "C" NOT NULL,
  expires_at  timestamptz,
  fingerprint bytea,
  receipt     bytea,
  is_json     boolean,
  unfinished  boolean CONSTRAINT call_once_finish_or_once_abandon_before_commit
                      REFERENCES semel.nothing DEFERRABLE INITIALLY DEFERRED,
  PRIMARY KEY (key, principal, use_case, tenant)
) WITH (fillfactor = 90);
CREATE INDEX once_by_expiry ON semel.once (expires_at);

CREATE TABLE semel.inbox (
  event_id   text COLLATE "C" NOT NULL,
  source     text COLLATE "C" NOT NULL,
  expires_at timestamptz NOT NULL,
  PRIMARY KEY (event_id, source)
);
CREATE INDEX inbox_by_expiry ON semel.inbox (expires_at);

-- held is the sum of the item's counted lines in semel.holds. The item's row lock guards those lines too.
CREATE TABLE semel.stock (
  sku     text COLLATE "C" PRIMARY KEY,
  on_hand bigint NOT NULL CHECK (on_hand >= 0),
  held    bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 50);

-- A row for each item of a hold, in the order of their names. The state is held, confirmed, released or expired.
CREATE TABLE semel.holds (
  id         text COLLATE "C" NOT NULL,
  line       integer NOT NULL,
  sku        text COLLATE "C" NOT NULL,
  quantity   bigint NOT NULL,
  expires_at timestamptz NOT NULL,
  state      text NOT NULL DEFAULT 'held',
  counted    boolean NOT NULL DEFAULT true,
  PRIMARY KEY (id, line)
);
CREATE INDEX holds_counted ON semel.holds (sku, expires_at) WHERE counted;
CREATE INDEX holds_by_expiry ON semel.holds (counted, expires_at) WHERE counted OR line = 1;

CREATE TABLE semel.revision_heads (
  name     text COLLATE "C" PRIMARY KEY,
  revision bigint NOT NULL
);
CREATE TABLE semel.revisions (
  name     text COLLATE "C" NOT NULL,
  revision bigint NOT NULL,
  snapshot jsonb NOT NULL,
  PRIMARY KEY (name, revision)
);

-- A message never changes. It has a row in the queue until it has one among the ends.
CREATE TABLE semel.outbox (
  number       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  created_at   timestamptz NOT NULL,
  id           text COLLATE "C" NOT NULL,
  destination  text COLLATE "C" NOT NULL,
  ordering_key text,
  head         bytea,
  payload      bytea NOT NULL,
  UNIQUE (id, destination)
);

-- due_at is the next attempt or the end of a lease. It is NULL for a dead letter, and for a message that a relay has
-- found behind another of its lane, so those cost the others nothing. A lane stands for a destination and an ordering key.
CREATE TABLE semel.outbox_queue (
  number      bigint PRIMARY KEY,
  not_before  timestamptz NOT NULL,
  due_at      timestamptz,
  lane        bigint,
  destination text COLLATE "C" NOT NULL,
  holder      bigint,
  failures    integer NOT NULL DEFAULT 0,
  dead        boolean NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0.01, vacuum_truncate = false);
CREATE INDEX outbox_due ON semel.outbox_queue (destination, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX outbox_lanes ON semel.outbox_queue (lane, number) WHERE lane IS NOT NULL;
CREATE INDEX outbox_dead ON semel.outbox_queue (number) WHERE dead;

CREATE TABLE semel.outbox_ends (
  number    bigint PRIMARY KEY,
  ended_at  timestamptz NOT NULL,
  failures  integer NOT NULL,
  status    smallint,
  discarded boolean NOT NULL
);
CREATE INDEX outbox_ends_by_time ON semel.outbox_ends (ended_at);

CREATE TABLE semel.outbox_failures (
  number    bigint NOT NULL,
  attempt   integer NOT NULL,
  failed_at timestamptz NOT NULL,
  status    smallint,
  error     text NOT NULL,
  PRIMARY KEY (number, attempt)
);

-- A row lives from outbox_put to its commit, and makes the lane's next producer wait. Unlike advisory locks there can
-- be any number, and unlike an updated row it fails no transaction above READ COMMITTED.
CREATE UNLOGGED TABLE semel.outbox_turns (lane bigint PRIMARY KEY) WITH (vacuum_truncate = false);
CREATE FUNCTION semel.end_turn() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
  DELETE FROM semel.outbox_turns WHERE ctid = NEW.ctid;
  RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER end_turn AFTER INSERT ON semel.outbox_turns DEFERRABLE INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION semel.end_turn();
ALTER TABLE semel.outbox_turns ENABLE ALWAYS TRIGGER end_turn;

CREATE TABLE semel.webhook_ids (
  digest     uuid PRIMARY KEY,
  expires_at timestamptz NOT NULL
);
CREATE INDEX webhook_ids_by_expiry ON semel.webhook_ids (expires_at);
