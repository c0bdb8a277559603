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
