-- Deletes up to "most" expired records of each kind, and stops counting as many expired holds. It passes over whatever
-- another transaction has locked.
CREATE OR REPLACE FUNCTION semel.reap(most bigint DEFAULT 10000) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET enable_bitmapscan = off SET jit = off SET lock_timeout = '100ms' AS $$
DECLARE
  t timestamptz := semel.clock();
  long_ago timestamptz := t - interval '720h';
  week_ago timestamptz := t - interval '168h';
  total bigint := 0;
  reaped bigint;
  item record;
  old_holds text[];
  old_messages bigint[];
BEGIN
  DELETE FROM semel.once WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM semel.once WHERE expires_at <= t ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS reaped = ROW_COUNT;
  total := total + reaped;

  DELETE FROM semel.inbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM semel.inbox WHERE expires_at <= t ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS reaped = ROW_COUNT;
  total := total + reaped;

  FOR item IN SELECT s.sku, e.lines
              FROM (SELECT sku, count(*) FROM (SELECT sku FROM semel.holds WHERE counted AND expires_at <= t LIMIT most) h
                    GROUP BY sku) e(sku, lines)
              JOIN semel.stock s ON s.sku = ANY (ARRAY[e.sku]) FOR UPDATE OF s SKIP LOCKED LOOP
    total := total + semel.reclaim(item.sku, item.lines);
  END LOOP;
  old_holds := ARRAY(
    SELECT id FROM semel.holds h WHERE NOT counted AND line = 1 AND expires_at <= long_ago
      AND NOT (SELECT bool_or(other.counted) FROM semel.holds other WHERE other.id = h.id)
    ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED);
  DELETE FROM semel.holds WHERE id = ANY (old_holds);

  old_messages := ARRAY(SELECT number FROM semel.outbox_ends WHERE ended_at <= week_ago
                        ORDER BY ended_at LIMIT most FOR UPDATE SKIP LOCKED);
  DELETE FROM semel.outbox_ends WHERE number = ANY (old_messages);
  DELETE FROM semel.outbox_failures WHERE number = ANY (old_messages);
  DELETE FROM semel.outbox WHERE number = ANY (old_messages);
  RETURN total + cardinality(old_holds) + cardinality(old_messages);
END $$;
