-- While this waits for its lock, the webhooks of running gateways wait behind it.
PERFORM set_config('lock_timeout', '2s', true);
ALTER TABLE semel.webhook_ids ADD COLUMN variant bytea;

-- Always empty: a row is inserted and deleted again, to see that the server takes writes.
CREATE TABLE semel.write_probes (id uuid PRIMARY KEY);

-- The time that the gateways believe, in seconds since 1970. It is a sequence because that is the cheapest to read.
CREATE SEQUENCE semel.time_mark;

-- Coming straight from version 1, a transaction that is open now may still call these.
IF semel.version() = 2 THEN
  DROP FUNCTION IF EXISTS semel.free_units(text), semel.reclaim(text);
END IF;
