-- Keys and event ids, in the caller's transaction.

-- jsonb has one spelling for each value, except that it keeps the zeros at the end of a number. Fingerprints are
-- stored, so what this gives never changes.
CREATE OR REPLACE FUNCTION semel.json_fingerprint(request jsonb) RETURNS bytea LANGUAGE plpgsql STABLE AS $$
DECLARE
  spelling text COLLATE "C" := request::text;
BEGIN
  IF strpos(spelling, '.') > 0 AND spelling ~ '[.][0-9]*0([],}]|$)' THEN
    -- With the escapes out of the way, every second piece between quotes is outside the strings.
    SELECT replace(replace(string_agg(
             CASE WHEN n % 2 = 0 OR strpos(piece, '.') = 0 THEN piece
                  ELSE regexp_replace(piece, '([.][0-9]*[1-9])0+(?![0-9])|[.]0+(?![0-9])', E'\\1', 'g') END,
             '"' ORDER BY n), chr(2), E'\\"'), chr(1), E'\\\\')
    INTO spelling
    FROM string_to_table(replace(replace(spelling, E'\\\\', chr(1)), E'\\"', chr(2)), '"') WITH ORDINALITY p(piece, n);
  END IF;
  RETURN 'J'::bytea || sha256(convert_to(spelling, 'UTF8'));
END $$;

CREATE OR REPLACE FUNCTION semel.check_scope(principal text, key text, use_case text, tenant text) RETURNS boolean
LANGUAGE sql AS $$
  SELECT semel.check_name('the key', key) AND semel.check_name('the principal', principal, 0)
     AND semel.check_name('the use case', use_case, 0) AND semel.check_name('the tenant', tenant, 0)
$$;

-- What once_begin and the library share. The primary key is the arbiter. The advisory lock only tells, without
-- waiting, whether the insert would have to wait.
CREATE OR REPLACE FUNCTION semel.once_claim(
  the_principal text, the_key text, the_fingerprint bytea, the_use_case text, the_tenant text, wait interval,
  retention interval, OUT outcome text, OUT its_receipt bytea, OUT its_json boolean)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  turn bigint := hashtextextended(concat_ws(chr(1), 'semel.once', the_key, the_principal, the_use_case, the_tenant), 0);
  has_turn boolean := semel.check_scope(the_principal, the_key, the_use_case, the_tenant)
                      AND semel.check_size('the fingerprint', the_fingerprint)
                      AND semel.check_duration('the retention', retention) AND pg_try_advisory_xact_lock(turn);
  kept_until timestamptz := semel.clock_for_birth() + retention;
  stored semel.once;
  usual_patience text;
BEGIN
  LOOP
    IF has_turn AND semel.reads_committed() THEN
      INSERT INTO semel.once
      VALUES (the_key, the_principal, the_use_case, the_tenant, kept_until, the_fingerprint, NULL, NULL, true)
      ON CONFLICT DO NOTHING;
      EXIT WHEN FOUND;
    ELSIF has_turn THEN
      -- ON CONFLICT would fail the whole transaction over a row that its snapshot cannot see.
      BEGIN
        INSERT INTO semel.once
        VALUES (the_key, the_principal, the_use_case, the_tenant, kept_until, the_fingerprint, NULL, NULL, true);
        EXIT;
      EXCEPTION WHEN unique_violation THEN
      END;
    END IF;

    SELECT * INTO stored FROM semel.once
    WHERE key = the_key AND principal = the_principal AND use_case = the_use_case AND tenant = the_tenant;
    outcome := 'in_flight';
    IF stored.expires_at > semel.clock_for_expiry() OR stored.unfinished THEN
      IF stored.fingerprint IS DISTINCT FROM the_fingerprint THEN
        outcome := 'mismatch';
      ELSIF stored.unfinished IS NULL THEN
        outcome := 'replay';
        its_receipt := stored.receipt;
        its_json := stored.is_json;
      END IF;
      RETURN;
    ELSIF has_turn AND FOUND THEN
      BEGIN
        DELETE FROM semel.once
        WHERE key = the_key AND principal = the_principal AND use_case = the_use_case AND tenant = the_tenant;
      EXCEPTION WHEN serialization_failure THEN
        RETURN;
      END;
    ELSIF has_turn THEN
      IF NOT semel.reads_committed() THEN
        RETURN;
      END IF;
    ELSIF wait > '0' THEN
      usual_patience := current_setting('lock_timeout');
      BEGIN
        PERFORM set_config('lock_timeout', semel.milliseconds(wait), true);
        PERFORM pg_advisory_xact_lock(turn);
        PERFORM set_config('lock_timeout', usual_patience, true);
        has_turn := true;
      EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
        -- The holder may be a replay, so the receipt can be there by now.
        wait := '0';
      END;
    ELSE
      RETURN;
    END IF;
  END LOOP;
  outcome := 'fresh';
END $$;

CREATE OR REPLACE FUNCTION semel.once_begin(
  principal text, key text, request jsonb, use_case text DEFAULT '', tenant text DEFAULT '',
  wait interval DEFAULT '200ms', retention interval DEFAULT '24h', OUT outcome text, OUT receipt jsonb)
LANGUAGE plpgsql AS $$
DECLARE
  claim record;
BEGIN
  IF request IS NULL THEN
    PERFORM semel.refuse('the request must not be NULL');
  END IF;
  claim := semel.once_claim(principal, key, semel.json_fingerprint(request), coalesce(use_case, ''),
                            coalesce(tenant, ''), wait, retention);
  outcome := claim.outcome;
  receipt := CASE WHEN claim.its_json THEN convert_from(claim.its_receipt, 'UTF8')::jsonb
                  ELSE to_jsonb(claim.its_receipt) END;
END $$;

CREATE OR REPLACE FUNCTION semel.once_record(
  the_principal text, the_key text, the_receipt bytea, the_json boolean, the_use_case text, the_tenant text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  claimed boolean := semel.check_scope(the_principal, the_key, the_use_case, the_tenant)
                     AND semel.check_size('the receipt', the_receipt);
BEGIN
  -- Unlike an UPDATE, this takes no predicate lock. A row that it inserts goes with the error below.
  INSERT INTO semel.once AS o VALUES (the_key, the_principal, the_use_case, the_tenant)
  ON CONFLICT ON CONSTRAINT once_pkey DO UPDATE SET receipt = the_receipt, is_json = the_json, unfinished = NULL
  WHERE o.unfinished
  RETURNING o.fingerprint IS NOT NULL INTO claimed;
  IF claimed IS NOT TRUE THEN
    PERFORM semel.refuse('this transaction has no fresh claim of this key, principal, use case and tenant');
  END IF;
END $$;

CREATE OR REPLACE FUNCTION semel.once_finish(
  principal text, key text, receipt jsonb, use_case text DEFAULT '', tenant text DEFAULT '')
RETURNS void LANGUAGE sql AS $$
  SELECT semel.once_record(principal, key, pg_catalog.convert_to(receipt::text, 'UTF8'), true, coalesce(use_case, ''),
                           coalesce(tenant, ''))
$$;

CREATE OR REPLACE FUNCTION semel.once_abandon(principal text, key text, use_case text DEFAULT '', tenant text DEFAULT '')
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
  DELETE FROM semel.once o
  WHERE o.key = once_abandon.key AND o.principal = once_abandon.principal
    AND o.use_case = coalesce(once_abandon.use_case, '') AND o.tenant = coalesce(once_abandon.tenant, '') AND o.unfinished;
  IF NOT FOUND THEN
    PERFORM semel.refuse('this transaction has no fresh claim of this key, principal, use case and tenant');
  END IF;
END $$;

-- A concurrent duplicate waits for the first one's transaction, since only its end tells which of them is first.
CREATE OR REPLACE FUNCTION semel.inbox_accept(source text, event_id text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  kept_until timestamptz := semel.clock_for_birth() + semel.event_id_retention();
BEGIN
  IF semel.check_name('the source', source) AND semel.check_name('the event id', event_id) AND semel.reads_committed() THEN
    INSERT INTO semel.inbox VALUES (event_id, source, kept_until) ON CONFLICT DO NOTHING;
    IF FOUND THEN
      RETURN true;
    END IF;
  ELSE
    BEGIN
      INSERT INTO semel.inbox VALUES (event_id, source, kept_until);
      RETURN true;
    EXCEPTION WHEN unique_violation THEN
    END;
  END IF;
  UPDATE semel.inbox i SET expires_at = kept_until
  WHERE i.event_id = inbox_accept.event_id AND i.source = inbox_accept.source AND i.expires_at <= semel.clock_for_expiry();
  RETURN FOUND;
END $$;
