-- Putting messages in. A producer only appends, so its commit never waits for a relay.

-- Logical replication copies rows but not sequences, so after such a move the next number is one that a message has.
CREATE OR REPLACE FUNCTION semel.catch_up_numbers() RETURNS void LANGUAGE plpgsql SET lock_timeout = '100ms' AS $$
DECLARE
  highest bigint := (SELECT max(number) FROM semel.outbox);
BEGIN
  IF highest > coalesce(pg_sequence_last_value('semel.outbox_number_seq'), 0) THEN
    PERFORM pg_advisory_xact_lock(hashtextextended('semel.outbox_number_seq', 0));
    PERFORM setval('semel.outbox_number_seq', highest)
    WHERE highest > coalesce(pg_sequence_last_value('semel.outbox_number_seq'), 0);
  END IF;
END $$;

-- The careful way to store a message, at any isolation level. Gives its number, or NULL if its destination has its id.
CREATE OR REPLACE FUNCTION semel.store_message(
  t timestamptz, its_id text, place text, its_key text, its_head bytea, its_payload bytea)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  its_number bigint;
  violated text;
BEGIN
  FOR tries IN 1 .. 3 LOOP
    BEGIN
      INSERT INTO semel.outbox VALUES (DEFAULT, t, its_id, place, its_key, its_head, its_payload)
      RETURNING number INTO its_number;
      RETURN its_number;
    EXCEPTION WHEN unique_violation THEN
      GET STACKED DIAGNOSTICS violated = CONSTRAINT_NAME;
      IF starts_with(violated, 'outbox_id_destination_key') THEN
        RETURN NULL;
      ELSIF tries = 3 THEN
        RAISE;
      END IF;
    END;
    PERFORM semel.catch_up_numbers();
  END LOOP;
END $$;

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
    -- The conflict may have been over the number.
    IF its_number IS NULL THEN
      IF EXISTS (SELECT FROM semel.outbox m WHERE m.id = outbox_put.id AND m.destination = outbox_put.destination) THEN
        RETURN id;
      END IF;
    END IF;
  END IF;
  IF its_number IS NULL THEN
    its_number := semel.store_message(t, id, destination, nullif(ordering_key, ''), NULL, payload);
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
