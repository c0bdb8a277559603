-- The application's side of the gateway's transactional mode.

CREATE OR REPLACE FUNCTION semel.header_lines(headers jsonb, has_body boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  lines text := '';
  field record;
BEGIN
  IF jsonb_typeof(headers) <> 'object' THEN
    PERFORM semel.refuse('headers must be an object, such as {"Location": "/orders/7"}');
  END IF;
  IF headers <> '{}' THEN
    FOR field IN SELECT * FROM jsonb_each_text(headers) WHERE value IS NOT NULL LOOP
      IF field.key COLLATE "C" !~ '^[-!#$%&''*+.^_`|~0-9A-Za-z]+$' OR field.value ~ E'[\\x01-\\x08\\x0a-\\x1f\\x7f]'
         OR lower(field.key) IN ('connection', 'content-length', 'expect', 'host', 'idempotent-replayed', 'keep-alive',
                                 'proxy-connection', 'set-cookie', 'te', 'trailer', 'transfer-encoding', 'upgrade') THEN
        PERFORM semel.refuse('the header ' || to_json(field.key) || ' cannot be stored: it has a control character, '
                             || 'or it is a cookie or a part of the framing');
      END IF;
      lines := lines || field.key || ': ' || btrim(field.value) || E'\r\n';
    END LOOP;
  END IF;
  IF octet_length(lines) > 32768 THEN
    PERFORM semel.refuse('headers must not be larger than 32 KB');
  END IF;
  IF has_body AND strpos(E'\n' || lower(lines), E'\ncontent-type:') = 0 THEN
    lines := lines || E'Content-Type: application/json\r\n';
  END IF;
  RETURN lines;
END $$;

CREATE OR REPLACE FUNCTION semel.commit_attempt(
  attempt text, status integer, body bytea, headers jsonb DEFAULT NULL, no_effect boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  its_lease interval;
  patience interval;
  ignored text;
BEGIN
  IF attempt IS NULL THEN
    RETURN;
  ELSIF length(attempt) <> 48 OR ltrim(attempt, '0123456789abcdef') <> '' THEN
    PERFORM semel.refuse('the attempt is not the value of a Semel-Attempt header');
  ELSIF status IS NULL OR status NOT BETWEEN 200 AND 599 THEN
    PERFORM semel.refuse('the status must be from 200 to 599');
  ELSIF pg_current_xact_id_if_assigned() IS NULL AND no_effect IS NOT TRUE THEN
    RAISE no_active_sql_transaction USING
      MESSAGE = 'semel: commit_attempt was called in a transaction that has written nothing',
      HINT = 'Call it last in the transaction that makes the change, not in autocommit; or pass no_effect => true.';
  END IF;
  body := coalesce(body, '');
  ignored := semel.check_size('the body', body);

  -- Unlike an UPDATE, this takes no predicate lock, so it never fails a SERIALIZABLE transaction over another key.
  -- A row that it inserts has no lease, and goes with the error below.
  INSERT INTO semel.attempts AS a
  VALUES (left(attempt, 32)::uuid, ('x' || right(attempt, 16))::bit(64)::bigint, NULL, status,
          convert_to(semel.header_lines(headers, body <> ''), 'UTF8'), body)
  ON CONFLICT ON CONSTRAINT attempts_pkey DO UPDATE
  SET status = excluded.status, headers = excluded.headers, body = excluded.body WHERE a.status IS NULL
  RETURNING a.lease INTO its_lease;
  IF its_lease IS NULL THEN
    RAISE object_not_in_prerequisite_state USING
      MESSAGE = 'semel: this attempt cannot commit: it has a receipt already, was fenced off, or never existed',
      HINT = 'Roll back and answer with an error. The gateway gives the client the right reply.';
  END IF;

  -- From here to its COMMIT the application holds the fence, so it must not be able to freeze for good.
  patience := nullif(current_setting('idle_in_transaction_session_timeout')::interval, '0');
  ignored := set_config('idle_in_transaction_session_timeout',
                        semel.milliseconds(least(patience, greatest(its_lease, '1s'))), true);
END $$;

CREATE OR REPLACE FUNCTION semel.commit_attempt(
  attempt text, status integer, body text, headers jsonb DEFAULT NULL, no_effect boolean DEFAULT false)
RETURNS void LANGUAGE sql AS $$
  SELECT semel.commit_attempt(attempt, status, pg_catalog.convert_to(body, 'UTF8'), headers, no_effect)
$$;

CREATE OR REPLACE FUNCTION semel.commit_attempt(
  attempt text, status integer, body jsonb, headers jsonb DEFAULT NULL, no_effect boolean DEFAULT false)
RETURNS void LANGUAGE sql AS 'SELECT semel.commit_attempt(attempt, status, body::text, headers, no_effect)';

CREATE OR REPLACE FUNCTION semel.commit_attempt(
  attempt text, status integer, body json, headers jsonb DEFAULT NULL, no_effect boolean DEFAULT false)
RETURNS void LANGUAGE sql AS 'SELECT semel.commit_attempt(attempt, status, body::text, headers, no_effect)';
