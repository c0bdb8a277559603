-- The gateway's webhooks. Gives a row for each event whose digest is known, with the variant that came with that. For
-- "earliest" and "latest", see take_keys.
CREATE OR REPLACE FUNCTION semel.take_events(
  digests uuid[], variants bytea[], ids text[], destinations text[], heads bytea[], payloads bytea[], retention interval,
  earliest timestamptz, latest timestamptz)
RETURNS TABLE (place bigint, known_variant bytea)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms' AS $$
DECLARE
  t timestamptz := semel.clock();
  fresh bigint[];
  stored_count bigint;
  stored_ids text[];
  n bigint;
  its_id text;
  its_number bigint;
BEGIN
  WITH remembered AS (
    INSERT INTO semel.webhook_ids AS w
    SELECT DISTINCT ON (e.digest) e.digest, greatest(t, earliest) + retention, e.variant
    FROM unnest(digests, variants) WITH ORDINALITY e(digest, variant, i) ORDER BY e.digest, e.i
    ON CONFLICT (digest) DO UPDATE SET expires_at = excluded.expires_at, variant = excluded.variant
    WHERE w.expires_at <= least(t, latest)
    RETURNING array_position(digests, w.digest)::bigint
  ), stored AS (
    INSERT INTO semel.outbox (created_at, id, destination, head, payload)
    SELECT t, e.id, e.destination, e.head, e.payload
    FROM unnest(ids, destinations, heads, payloads) WITH ORDINALITY e(id, destination, head, payload, i)
    WHERE e.i = ANY (ARRAY(TABLE remembered))
    ON CONFLICT DO NOTHING RETURNING number, id, destination
  ), queued AS (
    INSERT INTO semel.outbox_queue SELECT number, t, t, NULL, destination FROM stored
  )
  SELECT ARRAY(TABLE remembered), count(*), array_agg(id || ' ' || destination) INTO fresh, stored_count, stored_ids
  FROM stored;

  -- The numbers are behind, or a dead letter has outlived the memory of its id.
  IF stored_count < cardinality(fresh) THEN
    FOREACH n IN ARRAY fresh LOOP
      its_id := ids[n];
      CONTINUE WHEN its_id || ' ' || destinations[n] = ANY (stored_ids);
      LOOP
        its_number := semel.store_message(t, its_id, destinations[n], NULL, heads[n], payloads[n]);
        EXIT WHEN its_number IS NOT NULL;
        its_id := its_id || '+';
      END LOOP;
      INSERT INTO semel.outbox_queue VALUES (its_number, t, t, NULL, destinations[n]);
    END LOOP;
  END IF;

  IF cardinality(fresh) < cardinality(digests) THEN
    UPDATE semel.outbox_queue SET dead = false, due_at = t
    WHERE dead AND number = ANY (ARRAY(
      SELECT (SELECT number FROM semel.outbox m WHERE m.id = e.id COLLATE "C" AND m.destination = e.destination COLLATE "C")
      FROM unnest(ids, destinations) WITH ORDINALITY e(id, destination, i) WHERE e.i <> ALL (fresh)));
    RETURN QUERY SELECT e.i, (SELECT w.variant FROM semel.webhook_ids w WHERE w.digest = e.digest)
                 FROM unnest(digests) WITH ORDINALITY e(digest, i) WHERE e.i <> ALL (fresh);
  END IF;
END $$;
