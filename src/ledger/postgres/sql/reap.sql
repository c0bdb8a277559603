-- Deletes the first of these messages, which have ended, up to about "most_bytes" of payloads.
CREATE OR REPLACE FUNCTION semel.forget_messages(
  numbers bigint[], most_bytes bigint, OUT records bigint, OUT bytes bigint) LANGUAGE plpgsql AS $$
BEGIN
  SELECT array_agg(number), count(*), coalesce(sum(size), 0) INTO numbers, records, bytes
  FROM (SELECT number, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
        FROM (SELECT number, pg_column_size(payload) AS size FROM semel.outbox WHERE number = ANY (numbers)) chosen) sized
  WHERE before < most_bytes;
  IF records > 0 THEN
    DELETE FROM semel.outbox_ends WHERE number = ANY (numbers);
    DELETE FROM semel.outbox_failures WHERE number = ANY (numbers);
    DELETE FROM semel.outbox WHERE number = ANY (numbers);
  END IF;
END $$;

-- Deletes up to "most" records of each kind that had expired at "t", or about "most_bytes" of them, and stops counting as
-- many expired holds. It passes over whatever another transaction has locked.
CREATE OR REPLACE FUNCTION semel.reap_records(
  most bigint, most_bytes bigint, t timestamptz, OUT records bigint, OUT bytes bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET lock_timeout = '100ms' AS $$
DECLARE
  long_ago timestamptz := t - semel.hold_retention();
  week_ago timestamptz := t - semel.delivered_retention();
  reaped bigint;
  item record;
  old_holds text[];
  old_keys tid[];
  forgotten record;
BEGIN
  SELECT array_agg(ctid), count(*), coalesce(sum(size), 0) INTO old_keys, records, bytes
  FROM (SELECT ctid, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
        FROM (SELECT ctid, coalesce(pg_column_size(receipt), 0) AS size FROM semel.once WHERE expires_at <= t
              ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED) due) sized
  WHERE before < most_bytes;
  DELETE FROM semel.once WHERE ctid = ANY (old_keys);

  DELETE FROM semel.inbox WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM semel.inbox WHERE expires_at <= t ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS reaped = ROW_COUNT;
  records := records + reaped;

  FOR item IN SELECT s.sku, e.lines
              FROM (SELECT sku, count(*) FROM (SELECT sku FROM semel.holds WHERE counted AND expires_at <= t LIMIT most) h
                    GROUP BY sku) e(sku, lines)
              JOIN semel.stock s ON s.sku = ANY (ARRAY[e.sku]) FOR UPDATE OF s SKIP LOCKED LOOP
    records := records + semel.reclaim(item.sku, item.lines);
  END LOOP;
  old_holds := ARRAY(
    SELECT id FROM semel.holds h WHERE NOT counted AND line = 1 AND expires_at <= long_ago
      AND NOT (SELECT bool_or(other.counted) FROM semel.holds other WHERE other.id = h.id)
    ORDER BY expires_at LIMIT most FOR UPDATE SKIP LOCKED);
  DELETE FROM semel.holds WHERE id = ANY (old_holds);

  forgotten := semel.forget_messages(ARRAY(SELECT number FROM semel.outbox_ends WHERE ended_at <= week_ago
                                           ORDER BY ended_at LIMIT most FOR UPDATE SKIP LOCKED), most_bytes);
  records := records + cardinality(old_holds) + forgotten.records;
  bytes := bytes + forgotten.bytes;
END $$;

CREATE OR REPLACE FUNCTION semel.reap(most bigint DEFAULT 10000) RETURNS bigint
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
  -- The gateways have gone, so from now on the server's clock is all there is.
  SELECT setval('semel.time_mark', 1, false) WHERE semel.marked_time() + interval '2min' < semel.clock();
  SELECT records FROM semel.reap_records(most, 9223372036854775807, semel.clock())
$$;
