-- Putting messages in. A producer only appends, so its commit never waits for a relay.

CREATE OR REPLACE FUNCTION semel.outbox_put(
  destination text, payload bytea, ordering_key text DEFAULT NULL, id text DEFAULT NULL,
  deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  valid boolean := semel.check_name('the destination', destination) AND semel.check_size('the payload', payload)
                   AND semel.check_name('the ordering key', coalesce(ordering_key, ''), 0);
  t timestamptz := semel.clock();
  its_lane bigint;
  its_number bigint;
BEGIN
  IF starts_with(destination, 'webhook:') THEN
    PERFORM semel.refuse('a destination must not start with webhook:');
  ELSIF deliver_at NOT BETWEEN '1970-01-01Z' AND '2269-10-01Z' THEN
    PERFORM semel.refuse('deliver_at must be a time from 1970 to 2269');
  ELSIF id IS NULL THEN
    -- The time comes first, so that the index of ids grows at its end.
    id := 'msg_' || to_hex((date_part('epoch', t) * 1e6)::bigint) || right(replace(gen_random_uuid()::text, '-', ''), 16);
  ELSIF length(id) > 255 OR id COLLATE "C" !~ '^[!#-~]+$' THEN
    PERFORM semel.refuse('an id must be 1 to 255 visible ASCII characters, with no double quote');
  END IF;

  -- With the turn held until the commit, a lane's numbers are in the order of its commits.
  IF ordering_key <> '' THEN
    its_lane := ('x' || left(encode(sha256(convert_to(length(destination) || ':' || destination || ordering_key, 'UTF8')),
                                    'hex'), 16))::bit(64)::bigint;
    INSERT INTO semel.outbox_turns VALUES (its_lane) ON CONFLICT DO NOTHING;
  END IF;

  IF semel.reads_committed() THEN
    INSERT INTO semel.outbox VALUES (DEFAULT, t, id, destination, nullif(ordering_key, ''), NULL, payload)
    ON CONFLICT DO NOTHING RETURNING number INTO its_number;
  ELSE
    BEGIN
      INSERT INTO semel.outbox VALUES (DEFAULT, t, id, destination, nullif(ordering_key, ''), NULL, payload)
      RETURNING number INTO its_number;
    EXCEPTION WHEN unique_violation THEN
    END;
  END IF;
  IF its_number IS NOT NULL THEN
    t := greatest(t, deliver_at);
    INSERT INTO semel.outbox_queue VALUES (its_number, t, t, its_lane, destination);
  END IF;
  RETURN id;
END $$;

CREATE OR REPLACE FUNCTION semel.outbox_put(
  destination text, payload text, ordering_key text DEFAULT NULL, id text DEFAULT NULL,
  deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE sql AS $$
  SELECT semel.outbox_put(destination, pg_catalog.convert_to(payload, 'UTF8'), ordering_key, id, deliver_at)
$$;

CREATE OR REPLACE FUNCTION semel.outbox_put(
  destination text, payload jsonb, ordering_key text DEFAULT NULL, id text DEFAULT NULL,
  deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE sql AS 'SELECT semel.outbox_put(destination, payload::text, ordering_key, id, deliver_at)';

CREATE OR REPLACE FUNCTION semel.outbox_put(
  destination text, payload json, ordering_key text DEFAULT NULL, id text DEFAULT NULL,
  deliver_at timestamptz DEFAULT NULL)
RETURNS text LANGUAGE sql AS 'SELECT semel.outbox_put(destination, payload::text, ordering_key, id, deliver_at)';

-- The gateway's webhooks. Gives the place of each event that is new.
CREATE OR REPLACE FUNCTION semel.accept_events(
  digests uuid[], ids text[], destinations text[], heads bytea[], payloads bytea[], retention interval)
RETURNS SETOF bigint
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '2s' AS $$
DECLARE
  t timestamptz := semel.clock();
BEGIN
  RETURN QUERY WITH fresh AS (
    INSERT INTO semel.webhook_ids AS w SELECT DISTINCT digest, t + retention FROM unnest(digests) digest ORDER BY 1
    ON CONFLICT (digest) DO UPDATE SET expires_at = excluded.expires_at WHERE w.expires_at <= t
    RETURNING array_position(digests, w.digest)::bigint AS n
  ), stored AS (
    INSERT INTO semel.outbox (created_at, id, destination, head, payload)
    SELECT t, e.id, e.destination, e.head, e.payload
    FROM unnest(ids, destinations, heads, payloads) WITH ORDINALITY e(id, destination, head, payload, n)
    WHERE e.n = ANY (ARRAY(TABLE fresh))
    ON CONFLICT DO NOTHING RETURNING number, destination
  ), queued AS (
    INSERT INTO semel.outbox_queue SELECT number, t, t, NULL, destination FROM stored
  )
  TABLE fresh;
END $$;
