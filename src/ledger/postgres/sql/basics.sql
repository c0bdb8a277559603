-- The functions that applications call are SECURITY DEFINER, so a role needs only USAGE on the schema. The others run
-- with their caller's rights, and so do nothing for that role.
--
-- A plan that was made while a table was empty is kept after the table has grown. Hence enable_seqscan = off, and joins
-- written as "= ANY (ARRAY[x])", which can only be run by looking each row up.
--
-- The busiest statements call unnest in a select list, where it does not first copy each array into a table.

-- The one clock. now() would be the start of the caller's transaction.
CREATE OR REPLACE FUNCTION semel.clock() RETURNS timestamptz LANGUAGE sql AS 'SELECT pg_catalog.clock_timestamp()';

-- SQL has no steady clock, so running gateways leave a mark of the time every half minute. However the server's clock is
-- stepped, a record whose life begins and ends by these two loses at most two minutes of it.
CREATE OR REPLACE FUNCTION semel.marked_time() RETURNS timestamptz LANGUAGE sql AS $$
  SELECT pg_catalog.to_timestamp(pg_catalog.pg_sequence_last_value('semel.time_mark'))
$$;

CREATE OR REPLACE FUNCTION semel.clock_for_birth() RETURNS timestamptz LANGUAGE sql AS $$
  SELECT greatest(semel.clock(), semel.marked_time())
$$;

CREATE OR REPLACE FUNCTION semel.clock_for_expiry() RETURNS timestamptz LANGUAGE sql AS $$
  SELECT least(semel.clock(), semel.marked_time() + interval '2min')
$$;

CREATE OR REPLACE FUNCTION semel.refuse(message text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RAISE invalid_parameter_value USING MESSAGE = 'semel: ' || message;
END $$;

-- These checks give true or raise. They are single expressions, so that they are inlined.
CREATE OR REPLACE FUNCTION semel.check_name(what text, name text, least_bytes integer DEFAULT 1) RETURNS boolean
LANGUAGE sql AS $$
  SELECT CASE WHEN octet_length(name) BETWEEN least_bytes AND 512 THEN true
              ELSE semel.refuse(what || ' must be ' || least_bytes || ' to 512 bytes of text') END
$$;

CREATE OR REPLACE FUNCTION semel.check_quantity(quantity numeric, at_least integer DEFAULT 1) RETURNS boolean
LANGUAGE sql AS $$
  SELECT CASE WHEN quantity BETWEEN at_least AND 1e15 AND quantity = trunc(quantity) THEN true
              ELSE semel.refuse('a quantity must be a whole number from ' || at_least || ' to 10^15') END
$$;

CREATE OR REPLACE FUNCTION semel.check_duration(what text, duration interval) RETURNS boolean LANGUAGE sql AS $$
  SELECT CASE WHEN duration > '0' AND duration <= '3660 days' THEN true
              ELSE semel.refuse(what || ' must be above zero and at most ten years') END
$$;

CREATE OR REPLACE FUNCTION semel.check_size(what text, content bytea) RETURNS boolean LANGUAGE sql AS $$
  SELECT CASE WHEN octet_length(content) <= 32 * 1024 * 1024 THEN true
              ELSE semel.refuse(what || ' must not be NULL or larger than 32 MB') END
$$;

CREATE OR REPLACE FUNCTION semel.reads_committed() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT current_setting('transaction_isolation') LIKE 'read %'
$$;

CREATE OR REPLACE FUNCTION semel.milliseconds(duration interval) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT least(greatest(ceil(extract(epoch FROM duration) * 1000), 1), 2147483647)::integer::text
$$;
