-- What a gateway does between its commits.

-- Deletes up to "most" of the gateway's expired records of each kind, and stops early at about "most_bytes".
CREATE OR REPLACE FUNCTION semel.reap_gateway(
  most bigint, most_bytes bigint, t timestamptz, OUT records bigint, OUT bytes bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '100ms' AS $$
DECLARE
  answered tid[];
  unanswered tid[] := ARRAY(SELECT ctid FROM semel.keys WHERE status IS NULL AND expires_at <= t
                            ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED);
  events tid[] := ARRAY(SELECT ctid FROM semel.webhook_ids WHERE expires_at <= t
                        ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED);
BEGIN
  SELECT coalesce(array_agg(ctid), '{}'), coalesce(sum(size), 0) INTO answered, bytes
  FROM (SELECT ctid, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
        FROM (SELECT ctid, coalesce(pg_column_size(body), 0) AS size FROM semel.keys
              WHERE status IS NOT NULL AND expires_at <= t ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED) due) sized
  WHERE before < most_bytes;
  DELETE FROM semel.webhook_ids WHERE ctid = ANY (events);
  IF cardinality(answered || unanswered) > 0 THEN
    WITH reaped AS (DELETE FROM semel.keys WHERE ctid = ANY (answered || unanswered) RETURNING digest, state)
    DELETE FROM semel.attempts WHERE digest = ANY (ARRAY(SELECT digest FROM reaped WHERE state IN (0, 2)));
  END IF;
  records := cardinality(answered || unanswered || events);
END $$;

-- For a ledger that is short of space. A webhook's id is remembered apart from its message.
CREATE OR REPLACE FUNCTION semel.reap_delivered_webhooks(
  most bigint, most_bytes bigint, OUT records bigint, OUT bytes bigint)
LANGUAGE sql SET enable_seqscan = off SET jit = off SET lock_timeout = '100ms' AS $$
  SELECT * FROM semel.forget_messages(ARRAY(
    SELECT number FROM (SELECT number FROM semel.outbox_ends ORDER BY number DESC LIMIT 5000) e
    WHERE (SELECT head IS NOT NULL FROM semel.outbox m WHERE m.number = e.number) LIMIT most), most_bytes)
$$;

-- What a row takes with its entries in the indexes, or a little more. Where the planner knows nothing of a table, it is
-- the most that a row or a piece of a long value can take.
CREATE OR REPLACE FUNCTION semel.row_bytes(relation name) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
  RETURN (SELECT least(2200, 200 + sum(avg_width * (1 - null_frac)) * 1.25)
          FROM pg_stats WHERE schemaname = 'semel' AND tablename = relation);
END $$;

-- A table's files keep their size when its rows go, so the count of live rows bounds what is in use. A crash resets that
-- count, and then the planner's older one stands in.
CREATE OR REPLACE FUNCTION semel.used_bytes() RETURNS bigint LANGUAGE sql SET jit = off SET lock_timeout = '100ms' AS $$
  SELECT sum(least(pg_relation_size(r.oid) + pg_indexes_size(r.oid),
    CASE WHEN r.relkind = 'r' AND r.relpages > 100 THEN semel.row_bytes(r.relname) ELSE 2200 END * greatest(0,
    pg_stat_get_live_tuples(r.oid) + pg_stat_get_xact_tuples_inserted(r.oid) - pg_stat_get_xact_tuples_deleted(r.oid)
    + CASE WHEN pg_stat_get_vacuum_count(r.oid) + pg_stat_get_autovacuum_count(r.oid) + pg_stat_get_analyze_count(r.oid)
                + pg_stat_get_autoanalyze_count(r.oid) = 0 THEN greatest(r.reltuples, 0)::bigint ELSE 0 END)))::bigint
  FROM pg_class c JOIN pg_class r ON r.oid = ANY (ARRAY[c.oid, c.reltoastrelid])
  WHERE c.relnamespace = 'semel'::regnamespace AND c.relkind = 'r'
$$;

CREATE OR REPLACE FUNCTION semel.mark_time(believed timestamptz) RETURNS bigint LANGUAGE sql AS $$
  SELECT setval('semel.time_mark', floor(extract(epoch FROM believed))::bigint)
$$;

CREATE OR REPLACE FUNCTION semel.probe() RETURNS void LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
  its_id uuid := gen_random_uuid();
BEGIN
  INSERT INTO semel.write_probes VALUES (its_id);
  DELETE FROM semel.write_probes WHERE id = its_id;
END $$;

-- After the clock was set back by "step", whatever it had timed would wait that much longer. A message that its producer
-- put off keeps its time. No lease is left with less than "lease", so that its holder can renew it.
CREATE OR REPLACE FUNCTION semel.bring_forward(step interval, lease interval) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
  t timestamptz := semel.clock();
  place text;
BEGIN
  UPDATE semel.keys SET lease_until = greatest(lease_until - step, t + lease)
  WHERE status IS NULL AND state = 0 AND lease_until > t + lease;
  FOR place IN SELECT DISTINCT destination FROM semel.outbox_queue WHERE due_at > t OR not_before > t ORDER BY 1 LOOP
    PERFORM semel.lock_destination(place);
    UPDATE semel.outbox_queue q
    SET not_before = least(not_before, greatest(not_before - step, t)),
        due_at = CASE WHEN due_at IS NOT NULL
                      THEN least(due_at, greatest(due_at - step, CASE WHEN holder IS NULL THEN t ELSE t + lease END)) END
    WHERE destination = place AND (due_at > t OR not_before > t)
      AND not_before <= greatest(t, (SELECT created_at FROM semel.outbox m WHERE m.number = q.number));
  END LOOP;
END $$;
