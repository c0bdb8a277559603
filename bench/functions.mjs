// Each SQL function beside the statements that a careful team would write for the same guarantee.

import { startPostgres } from "./postgres-server.mjs";
import { compare } from "./rig.mjs";

const tables = `
  CREATE TABLE orders (id bigint);
  CREATE TABLE own_keys (principal text, key text, fingerprint bytea, reply jsonb, expires_at timestamptz, PRIMARY KEY (principal, key));
  CREATE INDEX ON own_keys (expires_at);
  CREATE TABLE own_events (source text, id text, expires_at timestamptz, PRIMARY KEY (source, id));
  CREATE INDEX ON own_events (expires_at);
  CREATE TABLE own_stock (sku text PRIMARY KEY, quantity bigint CHECK (quantity >= 0));
  CREATE TABLE own_holds (id text PRIMARY KEY, sku text, quantity int, expires_at timestamptz, state text DEFAULT 'held');
  CREATE INDEX ON own_holds (sku, expires_at) WHERE state = 'held';
  CREATE TABLE own_heads (name text PRIMARY KEY, revision bigint);
  CREATE TABLE own_revisions (name text, revision bigint, snapshot jsonb, PRIMARY KEY (name, revision));
  CREATE TABLE own_outbox (number bigserial PRIMARY KEY, id uuid UNIQUE DEFAULT gen_random_uuid(), destination text,
    ordering_key text, payload text, due_at timestamptz DEFAULT now());
  CREATE INDEX ON own_outbox (destination, due_at);
  CREATE INDEX ON own_outbox (ordering_key, number) WHERE ordering_key IS NOT NULL;
  CREATE TABLE own_attempts (id text PRIMARY KEY, status int, body text);
  INSERT INTO own_stock SELECT n, 1e12 FROM generate_series(1, 10000) n;
  INSERT INTO own_heads SELECT n, 1 FROM generate_series(1, 10000) n;
  INSERT INTO own_revisions SELECT n, 1, '[1]' FROM generate_series(1, 10000) n;
  SELECT count(semel.stock_set(n::text, 1000000000000)) FROM generate_series(1, 10000) n;
  INSERT INTO semel.revision_heads TABLE own_heads;
  INSERT INTO semel.revisions TABLE own_revisions;
  VACUUM ANALYZE own_stock, own_heads, own_revisions, semel.stock, semel.revision_heads, semel.revisions;`;

const order = "INSERT INTO orders VALUES (:k);";
const ownClaim = `INSERT INTO own_keys VALUES ('p', :k::text, sha256('{"item": "tea"}'), NULL, now() + '1 day') ON CONFLICT DO NOTHING;`;
const claim = `SELECT * FROM semel.once_begin('p', :k::text, '{"item": "tea"}');`;
const hold = `SELECT semel.stock_hold(:k::text, jsonb_build_array(jsonb_build_object('sku', :s::text, 'quantity', 1)), '10min');`;
const ownHold = `WITH taken AS (UPDATE own_stock SET quantity = quantity - 1 WHERE sku = :s::text AND quantity >= 1 RETURNING sku)
  INSERT INTO own_holds SELECT :k::text, sku, 1, now() + '10min' FROM taken;`;

/** @type {Record<string, [string, string]>} Semel's script, and the hand-written one. */
const cases = {
  "once_begin, once_finish": [
    `BEGIN; ${claim} SELECT semel.once_finish('p', :k::text, '{"id": 7}'); COMMIT;`,
    `BEGIN; ${ownClaim} UPDATE own_keys SET reply = '{"id": 7}' WHERE principal = 'p' AND key = :k::text; COMMIT;`,
  ],
  "once_begin, once_abandon": [
    `BEGIN; ${claim} SELECT semel.once_abandon('p', :k::text); COMMIT;`,
    `BEGIN; ${ownClaim} DELETE FROM own_keys WHERE principal = 'p' AND key = :k::text; COMMIT;`,
  ],
  commit_attempt: [
    `INSERT INTO semel.attempts VALUES (lpad(:k::text, 32, '0')::uuid, 1, '10s');
     BEGIN; ${order} SELECT semel.commit_attempt(lpad(:k::text, 32, '0') || '0000000000000001', 201, '{"id": 7}'); COMMIT;`,
    `INSERT INTO own_attempts VALUES (:k::text);
     BEGIN; ${order} UPDATE own_attempts SET status = 201, body = '{"id": 7}' WHERE id = :k::text AND status IS NULL; COMMIT;`,
  ],
  inbox_accept: [
    "SELECT semel.inbox_accept('payments', :k::text);",
    "INSERT INTO own_events VALUES ('payments', :k::text, now() + '30 days') ON CONFLICT DO NOTHING;",
  ],
  outbox_put: [
    `SELECT semel.outbox_put('billing', '{"id": 7}');`,
    `INSERT INTO own_outbox (destination, payload) VALUES ('billing', '{"id": 7}') RETURNING id;`,
  ],
  "outbox_put with a key": [
    `SELECT semel.outbox_put('billing', '{"id": 7}', :s::text);`,
    `INSERT INTO own_outbox (destination, ordering_key, payload)
     SELECT 'billing', :s::text, '{"id": 7}' FROM pg_advisory_xact_lock(hashtext(:s::text)) RETURNING id;`,
  ],
  stock_set: [
    "SELECT semel.stock_set(:s::text, 1000000000000);",
    "INSERT INTO own_stock VALUES (:s::text, 1000000000000) ON CONFLICT (sku) DO UPDATE SET quantity = excluded.quantity RETURNING quantity;",
  ],
  stock_add: [
    "SELECT semel.stock_add(:s::text, 1);",
    "UPDATE own_stock SET quantity = quantity + 1 WHERE sku = :s::text RETURNING quantity;",
  ],
  stock_take: [
    "SELECT semel.stock_take(:s::text, 1);",
    "UPDATE own_stock SET quantity = quantity - 1 WHERE sku = :s::text AND quantity >= 1;",
  ],
  stock_hold: [hold, ownHold],
  stock_available: [
    "SELECT semel.stock_available(:s::text);",
    `SELECT quantity + (SELECT coalesce(sum(quantity), 0) FROM own_holds h WHERE h.sku = s.sku AND state = 'held' AND expires_at <= now())
     FROM own_stock s WHERE sku = :s::text;`,
  ],
  "stock_hold, stock_confirm": [
    `${hold} SELECT semel.stock_confirm(:k::text);`,
    `${ownHold} UPDATE own_holds SET state = 'confirmed' WHERE id = :k::text AND state = 'held' AND expires_at > now();`,
  ],
  "stock_hold, stock_release": [
    `${hold} SELECT semel.stock_release(:k::text);`,
    `${ownHold} WITH freed AS (UPDATE own_holds SET state = 'released' WHERE id = :k::text AND state = 'held' RETURNING *)
     UPDATE own_stock s SET quantity = s.quantity + f.quantity FROM freed f WHERE s.sku = f.sku;`,
  ],
  revision_read: [
    "SELECT semel.revision_read(:s::text, 1);",
    "SELECT snapshot FROM own_revisions WHERE name = :s::text AND revision = 1;",
  ],
  revision_require: [
    `BEGIN; SELECT semel.revision_require(:s::text, 1); ${order} COMMIT;`,
    `BEGIN; SELECT revision = 1 FROM own_heads WHERE name = :s::text FOR SHARE; ${order} COMMIT;`,
  ],
  revision_publish: [
    "SELECT semel.revision_publish(:s::text, '[2]');",
    `WITH head AS (UPDATE own_heads SET revision = revision + 1 WHERE name = :s::text RETURNING name, revision)
     INSERT INTO own_revisions SELECT name, revision, '[2]' FROM head RETURNING revision;`,
  ],
};

export async function functions() {
  const server = await startPostgres();
  server.sql(tables);
  const rate = (/** @type {string} */ script) => () =>
    server.pgbench(
      `\\set k random(1, 1000000000000000)\n\\set s random(1, 10000)\n${script.replaceAll("; ", ";\n")}`,
      8,
    );
  for (const [name, [ours, theirs]] of Object.entries(cases)) {
    if (name.match(process.env.BENCH_ONLY ?? "")) await compare(`${name} / by hand`, 0.7, rate(ours), rate(theirs));
  }
  await server.stop();
}
