-- What a gateway of ledger version 2 calls, for as long as it may run beside this one.

-- It cannot compare a request with a newer fingerprint. It is told that such a key is running, so that its client tries
-- again, and reaches a gateway that can.
CREATE OR REPLACE FUNCTION semel.claim_keys(
  digests uuid[], attempts bigint[], fingerprints bytea[], leases interval[], retentions interval[],
  repeatables boolean[], transactionals boolean[], tenants bytea[], principals bytea[], use_cases bytea[], keys bytea[],
  requests bytea[], unknown_retention interval, reply_budget bigint)
RETURNS TABLE (place bigint, found_state integer, same_request boolean, found_status smallint, found_headers bytea,
               found_body bytea)
LANGUAGE plpgsql AS $$
DECLARE
  size integer[] := ARRAY[cardinality(digests)];
  k record;
  is_newer boolean;
BEGIN
  FOR k IN SELECT * FROM semel.take_keys(
    digests, attempts, fingerprints, fingerprints, leases, retentions, repeatables, transactionals, array_fill(true, size),
    array_fill(1e9::bigint, size), tenants, principals, use_cases, keys, requests, unknown_retention, NULL, NULL)
  LOOP
    is_newer := coalesce(get_byte(k.other_fingerprint, 0) > 1, false);
    place := k.place;
    same_request := is_newer OR k.other_fingerprint IS NULL;
    found_state := CASE WHEN reply_budget <= 0 THEN NULL WHEN is_newer THEN 0 ELSE k.found_state END;
    found_status := k.found_status;
    found_headers := k.found_headers;
    found_body := CASE WHEN reply_budget > 0 THEN k.found_body END;
    reply_budget := reply_budget - coalesce(k.body_bytes, 0);
    RETURN NEXT;
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION semel.accept_events(
  digests uuid[], ids text[], destinations text[], heads bytea[], payloads bytea[], retention interval)
RETURNS SETOF bigint LANGUAGE sql AS $$
  SELECT generate_series(1::bigint, cardinality(digests))
  EXCEPT SELECT place FROM semel.take_events(digests, '{}', ids, destinations, heads, payloads, retention, NULL, NULL)
$$;

CREATE OR REPLACE FUNCTION semel.reap_keys(most bigint) RETURNS bigint LANGUAGE sql AS $$
  SELECT records FROM semel.reap_gateway(most, 32 * 1024 * 1024, semel.clock())
$$;
