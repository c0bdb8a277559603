-- Taking messages out. Relays and operators change one destination's queue one at a time, at READ COMMITTED, so each
-- sees all that the last one did. Comparing a lane by >= and <= keeps the planner on the index of lanes.

CREATE OR REPLACE FUNCTION semel.lock_destination(destination text) RETURNS void LANGUAGE sql AS $$
  SELECT pg_advisory_xact_lock(hashtextextended('semel.outbox:' || destination, 0))
$$;

-- Ends the messages, and makes the next one of each lane due, not before "earliest". A NULL status discards.
CREATE OR REPLACE FUNCTION semel.end_messages(numbers bigint[], statuses integer[], earliest timestamptz) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  t timestamptz := semel.clock();
  alike boolean := statuses[1] = ALL (statuses);
  total bigint;
  lanes bigint[];
  lasts bigint[];
BEGIN
  WITH gone AS (
    DELETE FROM semel.outbox_queue WHERE number = ANY (numbers) RETURNING number, lane, failures
  ), ended AS (
    INSERT INTO semel.outbox_ends
    SELECT number, t, failures, statuses[CASE WHEN alike THEN 1 ELSE array_position(numbers, number) END],
           statuses IS NULL
    FROM gone
  )
  SELECT count(*), array_agg(lane) FILTER (WHERE lane IS NOT NULL), array_agg(number) FILTER (WHERE lane IS NOT NULL)
  INTO total, lanes, lasts FROM gone;
  IF lanes IS NOT NULL THEN
    -- "earliest" is a relay's cursor, which may be from a clock that has been set back since.
    UPDATE semel.outbox_queue SET due_at = greatest(not_before, least(earliest, t))
    WHERE number = ANY (ARRAY(
      SELECT next.number FROM unnest(lanes, lasts) l(lane, number), LATERAL (
        SELECT q.number, q.due_at IS NULL AND NOT q.dead AS blocked FROM semel.outbox_queue q
        WHERE (q.lane, q.number) > (l.lane, l.number) AND q.lane <= l.lane ORDER BY q.lane, q.number LIMIT 1) next
      WHERE next.blocked));
  END IF;
  RETURN total;
END $$;

-- One destination's part in a relay's turn. The kinds of report are 0 delivered, 1 failed, 2 dead, 3 untried and
-- 4 renew. Gives the messages that it leased, and then a row with no number.
CREATE OR REPLACE FUNCTION semel.relay_round(
  place text, new_holder bigint, lease interval, wanted integer, wanted_bytes bigint, earliest timestamptz,
  numbers bigint[], holders bigint[], kinds integer[], delays interval[], statuses integer[], errors text[])
RETURNS TABLE (its_number bigint, its_failures integer, its_id text, its_head bytea, its_payload bytea,
               next_from timestamptz, more boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '100ms' AS $$
DECLARE
  t timestamptz;
  delivered integer := cardinality(array_positions(kinds, 0));
  examined bigint;
  last_due timestamptz;
  ready tid[];
  blocked tid[];
BEGIN
  PERFORM semel.lock_destination(place);
  t := semel.clock();
  -- The reports of deliveries come first. One counts even if the lease has passed to another relay.
  IF delivered > 0 THEN
    PERFORM semel.end_messages(numbers[:delivered], statuses[:delivered], earliest);
  END IF;
  IF delivered < cardinality(kinds) THEN
    WITH changed AS (
      UPDATE semel.outbox_queue q
      SET due_at = CASE WHEN r.kind <> 2 THEN t + r.delay END, dead = r.kind = 2,
          holder = CASE WHEN r.kind = 4 THEN q.holder END, failures = q.failures + (r.kind IN (1, 2))::integer
      FROM unnest(numbers, holders, kinds, delays, statuses, errors) r(number, holder, kind, delay, status, error)
      WHERE r.kind > 0 AND q.number = ANY (ARRAY[r.number]) AND q.holder = ANY (ARRAY[r.holder])
      RETURNING q.number, q.failures, r.kind, r.status, r.error
    )
    INSERT INTO semel.outbox_failures SELECT number, failures, t, nullif(status, 0), error FROM changed WHERE kind IN (1, 2);
  END IF;

  -- While it finds mostly messages that have to wait, it looks at more each time.
  next_from := earliest;
  FOR pass IN 0 .. 3 LOOP
    more := false;
    EXIT WHEN wanted <= 0;
    SELECT count(*), max(due_at), array_agg(ctid) FILTER (WHERE NOT behind), array_agg(ctid) FILTER (WHERE behind)
    INTO examined, last_due, ready, blocked
    FROM (SELECT ctid, due_at, lane IS NOT NULL AND (
                   SELECT true FROM semel.outbox_queue e WHERE (e.lane, e.number) < (q.lane, q.number) AND e.lane >= q.lane
                   ORDER BY e.lane DESC, e.number DESC LIMIT 1) IS NOT NULL AS behind
          FROM semel.outbox_queue q WHERE destination = place AND due_at BETWEEN next_from AND t
          ORDER BY due_at LIMIT wanted + pass * 500) due;
    more := examined = wanted + pass * 500;
    IF blocked IS NOT NULL THEN
      UPDATE semel.outbox_queue SET due_at = NULL WHERE ctid = ANY (blocked);
    END IF;
    EXIT WHEN cardinality(ready) * 2 >= wanted OR NOT more;
    IF ready IS NULL THEN
      next_from := last_due;
    END IF;
  END LOOP;

  IF ready IS NOT NULL THEN
    RETURN QUERY WITH chosen AS (
      SELECT q.ctid, q.number, q.failures, m.id, m.head, m.payload,
             sum(octet_length(m.payload)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(m.payload) AS bytes_before
      FROM semel.outbox_queue q, LATERAL (SELECT * FROM semel.outbox WHERE number = q.number OFFSET 0) m
      WHERE q.ctid = ANY (ready[:wanted])
    ), leased AS (
      UPDATE semel.outbox_queue SET due_at = t + lease, holder = new_holder
      WHERE ctid = ANY (ARRAY(SELECT ctid FROM chosen WHERE bytes_before < wanted_bytes))
    )
    SELECT number, failures, id, head, payload, NULL::timestamptz, NULL::boolean FROM chosen WHERE bytes_before < wanted_bytes;
    GET DIAGNOSTICS examined = ROW_COUNT;
    IF examined < cardinality(ready) THEN
      more := true;
      last_due := next_from;
    END IF;
  END IF;
  IF wanted > 0 THEN
    -- The margin is for producers that are about to commit.
    next_from := least(CASE WHEN more THEN last_due END, t - interval '50ms');
  END IF;
  RETURN NEXT;
END $$;

-- Which of the destinations have a message that is due. It takes no lock and writes nothing.
CREATE OR REPLACE FUNCTION semel.relay_due(places text[], earliests timestamptz[])
RETURNS TABLE (is_due boolean, next_from timestamptz)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
  t timestamptz := semel.clock();
BEGIN
  RETURN QUERY SELECT (SELECT true FROM semel.outbox_queue WHERE destination = p.place AND due_at BETWEEN p.earliest AND t
                       ORDER BY due_at LIMIT 1) IS NOT NULL, t - interval '50ms'
               FROM unnest(places, earliests) p(place, earliest);
END $$;

-- These two leave a message alone while a relay holds it.
CREATE OR REPLACE FUNCTION semel.retry_messages(place text, numbers bigint[]) RETURNS bigint LANGUAGE sql AS $$
  SELECT semel.lock_destination(place);
  WITH changed AS (
    UPDATE semel.outbox_queue SET due_at = semel.clock(), not_before = least(not_before, semel.clock()), dead = false,
                                  holder = NULL
    WHERE number = ANY (numbers) AND (holder IS NULL OR due_at IS NULL OR due_at <= semel.clock()) RETURNING 1
  )
  SELECT count(*) FROM changed
$$;

CREATE OR REPLACE FUNCTION semel.discard_messages(place text, numbers bigint[]) RETURNS bigint
LANGUAGE sql SET enable_seqscan = off SET enable_sort = off AS $$
  SELECT semel.lock_destination(place);
  SELECT semel.end_messages(ARRAY(SELECT number FROM semel.outbox_queue WHERE number = ANY (numbers)
                                    AND (holder IS NULL OR due_at IS NULL OR due_at <= semel.clock())), NULL, semel.clock())
$$;
