-- The gateway's keys. These run at READ COMMITTED, claims before settlements, and never wait for an application.

-- Finds out what became of a transactional attempt, whose key the caller has locked. A receipt moves to the key. Gives
-- committed, committing (between commit_attempt and COMMIT), fenced or, if it was not to fence, open.
CREATE OR REPLACE FUNCTION semel.collect_attempt(the_digest uuid, the_attempt bigint, fence boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  found_attempt semel.attempts;
BEGIN
  SELECT * INTO found_attempt FROM semel.attempts WHERE digest = the_digest AND attempt = the_attempt
  FOR UPDATE SKIP LOCKED;
  IF NOT FOUND THEN
    PERFORM FROM semel.attempts WHERE digest = the_digest AND attempt = the_attempt;
    RETURN CASE WHEN FOUND THEN 'committing' ELSE 'fenced' END;
  END IF;
  IF found_attempt.status IS NULL AND NOT fence THEN
    RETURN 'open';
  END IF;
  DELETE FROM semel.attempts WHERE digest = the_digest AND attempt = the_attempt;
  IF found_attempt.status IS NULL THEN
    RETURN 'fenced';
  END IF;
  UPDATE semel.keys SET state = 1, status = found_attempt.status, headers = found_attempt.headers,
                        body = found_attempt.body, expires_at = greatest(semel.clock(), created_at) + retention
  WHERE digest = the_digest;
  RETURN 'committed';
END $$;

-- Gives a row for each claim that did not take its key. A state of -1 says that the key is free, and a claim with no
-- state has to be made again. If the clock is not between "earliest" and "latest" it has been stepped, and no key expires
-- early for that.
CREATE OR REPLACE FUNCTION semel.take_keys(
  digests uuid[], attempts bigint[], fingerprints bytea[], known_as bytea[], leases interval[], retentions interval[],
  repeatables boolean[], transactionals boolean[], may_take boolean[], max_bodies bigint[], tenants bytea[],
  principals bytea[], use_cases bytea[], keys bytea[], requests bytea[], unknown_retention interval,
  earliest timestamptz, latest timestamptz)
RETURNS TABLE (place bigint, found_state integer, other_fingerprint bytea, found_status smallint, found_headers bytea,
               found_body bytea, body_bytes integer)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '200ms' AS $$
DECLARE
  t timestamptz := semel.clock();
  early timestamptz := least(t, latest);
  late timestamptz := greatest(t, earliest);
  taken bigint[];
  k record;
  fate text;
  same_request boolean;
  replaceable boolean;
BEGIN
  -- In one order, so that two gateways' batches cannot deadlock.
  WITH inserted AS (
    INSERT INTO semel.keys
    SELECT c.digest, c.attempt, t + c.lease, late + greatest(c.retention, unknown_retention), late, c.retention, 0, NULL,
           c.transactional, c.fingerprint, c.tenant, c.principal, c.use_case, c.key, c.request
    FROM (SELECT unnest(digests), unnest(attempts), unnest(leases), unnest(retentions), unnest(transactionals),
                 unnest(fingerprints), unnest(tenants), unnest(principals), unnest(use_cases), unnest(keys),
                 unnest(requests), unnest(may_take))
         c(digest, attempt, lease, retention, transactional, fingerprint, tenant, principal, use_case, key, request, takes)
    WHERE c.takes
    ORDER BY c.digest
    ON CONFLICT (digest) DO NOTHING
    RETURNING attempt
  )
  SELECT coalesce(array_agg(attempt), '{}') INTO taken FROM inserted;
  IF true = ANY (transactionals) THEN
    INSERT INTO semel.attempts SELECT c.digest, c.attempt, c.lease
    FROM unnest(digests, attempts, leases, transactionals) c(digest, attempt, lease, transactional)
    WHERE c.transactional AND c.attempt = ANY (taken);
  END IF;
  IF cardinality(taken) = cardinality(attempts) THEN
    RETURN;
  END IF;

  FOR i IN 1 .. cardinality(attempts) LOOP
    CONTINUE WHEN attempts[i] = ANY (taken);
    place := i;
    found_state := NULL;
    other_fingerprint := NULL;
    found_status := NULL;
    found_headers := NULL;
    found_body := NULL;
    body_bytes := NULL;
    SELECT digest, attempt, lease_until, expires_at, state, status, transactional, fingerprint, headers,
           octet_length(body) AS bytes, CASE WHEN octet_length(body) <= max_bodies[i] THEN body END AS body
    INTO k FROM semel.keys WHERE digest = digests[i];
    -- A gateway of ledger version 2 repeats a claim whose answer was lost.
    CONTINUE WHEN k.attempt = attempts[i];
    IF k.digest IS NULL THEN
      found_state := CASE WHEN NOT may_take[i] THEN -1 END;
      RETURN NEXT;
      CONTINUE;
    END IF;

    same_request := k.fingerprint IN (fingerprints[i], known_as[i]);
    found_state := semel.present_state(k.state, k.lease_until <= t, k.transactional);
    replaceable := k.expires_at <= early OR semel.can_take_over(found_state, k.transactional, repeatables[i] AND same_request);
    IF replaceable OR (k.transactional AND k.state IN (0, 2)) THEN
      IF replaceable OR EXISTS (SELECT FROM semel.attempts a
                                WHERE a.digest = k.digest AND a.attempt = k.attempt AND a.status IS NOT NULL) THEN
        PERFORM FROM semel.keys
        WHERE digest = k.digest AND (attempt, state, lease_until) IS NOT DISTINCT FROM (k.attempt, k.state, k.lease_until)
        FOR UPDATE SKIP LOCKED;
        fate := CASE WHEN NOT FOUND THEN 'changing' WHEN NOT k.transactional THEN 'fenced'
                     ELSE semel.collect_attempt(k.digest, k.attempt, replaceable) END;
        IF fate = 'fenced' AND replaceable AND may_take[i] THEN
          UPDATE semel.keys
          SET attempt = attempts[i], lease_until = t + leases[i], created_at = late, retention = retentions[i], state = 0,
              expires_at = late + greatest(retentions[i], unknown_retention), transactional = transactionals[i],
              fingerprint = fingerprints[i], request = requests[i], status = NULL, headers = NULL, body = NULL
          WHERE digest = k.digest;
          INSERT INTO semel.attempts SELECT k.digest, attempts[i], leases[i] WHERE transactionals[i];
          CONTINUE;
        END IF;
        found_state := CASE WHEN fate = 'committing' THEN 0 WHEN fate = 'fenced' AND replaceable THEN -1 END;
      END IF;
    END IF;
    IF found_state >= 0 AND same_request THEN
      found_status := k.status;
      found_headers := k.headers;
      found_body := k.body;
      body_bytes := k.bytes;
    ELSIF found_state >= 0 THEN
      other_fingerprint := k.fingerprint;
    END IF;
    RETURN NEXT;
  END LOOP;
END $$;

-- Gives a row for each settlement whose key is no longer its attempt's (lost), and for each transactional one that was
-- not applied, with its fate and any receipt. A state of -1 frees the key, and 0 only looks for a receipt.
CREATE OR REPLACE FUNCTION semel.settle_keys(
  digests uuid[], attempts bigint[], transactionals boolean[], states integer[], statuses integer[], heads bytea[],
  bodies bytea[])
RETURNS TABLE (place bigint, fate text, found_status smallint, found_headers bytea, found_body bytea)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '200ms' AS $$
DECLARE
  t timestamptz := semel.clock();
  stored_state smallint;
  applied bigint[];
  answered bigint[] := '{}';
BEGIN
  FOREACH place IN ARRAY array_positions(transactionals, true) LOOP
    SELECT state INTO stored_state FROM semel.keys WHERE digest = digests[place] AND attempt = attempts[place] FOR UPDATE;
    fate := CASE WHEN NOT FOUND THEN 'lost' WHEN stored_state = 1 THEN 'committed'
                 ELSE semel.collect_attempt(digests[place], attempts[place], semel.closes_fence(states[place])) END;
    CONTINUE WHEN fate IN ('fenced', 'open') AND states[place] <> 0;
    answered := answered || place;
    RETURN QUERY SELECT place, fate, k.status, k.headers, k.body
                 FROM (SELECT) one LEFT JOIN semel.keys k ON k.digest = digests[place] AND fate = 'committed';
  END LOOP;
  IF cardinality(answered) = cardinality(attempts) THEN
    RETURN;
  END IF;

  WITH stored AS (
    UPDATE semel.keys k
    SET state = s.state, status = nullif(s.status, 0), headers = s.headers, body = s.body,
        expires_at = CASE WHEN s.state = 2 THEN k.expires_at ELSE greatest(t, k.created_at) + k.retention END
    FROM (SELECT unnest(digests), unnest(attempts), unnest(states), unnest(statuses), unnest(heads), unnest(bodies),
                 generate_series(1::bigint, cardinality(attempts)))
         s(digest, attempt, state, status, headers, body, n)
    WHERE s.state > 0 AND s.n <> ALL (answered) AND k.digest = ANY (ARRAY[s.digest])
      AND k.attempt = ANY (ARRAY[s.attempt]) AND semel.can_settle(k.state, s.state)
    RETURNING s.n
  )
  SELECT array_agg(n) || answered INTO applied FROM stored;
  IF -1 = ANY (states) THEN
    WITH freed AS (
      DELETE FROM semel.keys k USING unnest(digests, attempts, states) WITH ORDINALITY s(digest, attempt, state, n)
      WHERE s.state < 0 AND s.n <> ALL (answered) AND k.digest = ANY (ARRAY[s.digest])
        AND k.attempt = ANY (ARRAY[s.attempt]) AND semel.can_settle(k.state, s.state)
      RETURNING s.n
    )
    SELECT array_agg(n) || applied INTO applied FROM freed;
  END IF;
  IF cardinality(applied) < cardinality(attempts) THEN
    RETURN QUERY SELECT n, 'lost', NULL::smallint, NULL::bytea, NULL::bytea
                 FROM generate_series(1::bigint, cardinality(attempts)) n WHERE n <> ALL (applied);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION semel.renew_keys(digests uuid[], attempts bigint[], leases interval[]) RETURNS void
LANGUAGE sql SET enable_seqscan = off SET lock_timeout = '200ms' AS $$
  UPDATE semel.keys k SET lease_until = semel.clock() + r.lease
  FROM unnest(digests, attempts, leases) r(digest, attempt, lease)
  WHERE k.digest = ANY (ARRAY[r.digest]) AND k.attempt = ANY (ARRAY[r.attempt]) AND k.state = 0
$$;

-- An operator's word: stores a reply or, with no status, frees the key. False if the key is not as it was seen.
CREATE OR REPLACE FUNCTION semel.overrule_key(
  the_digest uuid, the_attempt bigint, seen_state integer, new_status integer, new_headers bytea, new_body bytea)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = '2s' AS $$
DECLARE
  k semel.keys;
  state_now integer;
BEGIN
  SELECT * INTO k FROM semel.keys WHERE digest = the_digest AND attempt = the_attempt AND expires_at > semel.clock()
  FOR UPDATE;
  state_now := semel.present_state(k.state, k.lease_until <= semel.clock(), k.transactional);
  IF k.transactional AND k.state IN (0, 2) THEN
    state_now := CASE semel.collect_attempt(the_digest, the_attempt, state_now = seen_state)
                   WHEN 'committed' THEN 1 WHEN 'committing' THEN 0 ELSE state_now END;
  END IF;
  IF state_now IS DISTINCT FROM seen_state THEN
    RETURN false;
  ELSIF new_status IS NULL THEN
    DELETE FROM semel.keys WHERE digest = the_digest;
  ELSE
    UPDATE semel.keys SET attempt = 0, state = 1, status = new_status, headers = new_headers, body = new_body,
                          expires_at = semel.clock() + retention
    WHERE digest = the_digest;
  END IF;
  RETURN true;
END $$;
