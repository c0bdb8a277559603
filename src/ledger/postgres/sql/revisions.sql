-- Revisions. Readers and publishers queue for an advisory lock, since row locks alone would starve a publisher.

CREATE OR REPLACE FUNCTION semel.revision_lock(name text) RETURNS bigint LANGUAGE sql AS $$
  SELECT CASE WHEN semel.check_name('the name', name) THEN hashtextextended('semel.revision:' || name, 0) END
$$;

CREATE OR REPLACE FUNCTION semel.revision_current(name text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  valid boolean := semel.check_name('the name', name);
BEGIN
  RETURN coalesce((SELECT h.revision FROM semel.revision_heads h WHERE h.name = revision_current.name), 0);
END $$;

-- NULL if "expected" is not the current revision, which is 0 before the first.
CREATE OR REPLACE FUNCTION semel.revision_publish(name text, snapshot jsonb, expected bigint DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  published bigint;
  ignored text;
BEGIN
  IF snapshot IS NULL THEN
    PERFORM semel.refuse('the snapshot must not be NULL');
  END IF;
  ignored := pg_advisory_xact_lock(semel.revision_lock(name));
  IF expected IS NOT NULL AND expected <> semel.revision_current(name) THEN
    RETURN NULL;
  END IF;
  INSERT INTO semel.revision_heads AS h VALUES (name, 1)
  ON CONFLICT ON CONSTRAINT revision_heads_pkey DO UPDATE SET revision = h.revision + 1
  RETURNING h.revision INTO published;
  INSERT INTO semel.revisions VALUES (name, published, snapshot);
  RETURN published;
END $$;

CREATE OR REPLACE FUNCTION semel.revision_read(name text, revision bigint) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  valid boolean := semel.check_name('the name', name);
BEGIN
  RETURN (SELECT r.snapshot FROM semel.revisions r
          WHERE r.name = revision_read.name AND r.revision = revision_read.revision);
END $$;

CREATE OR REPLACE FUNCTION semel.revision_require(name text, revision bigint) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  ignored text := pg_advisory_xact_lock_shared(semel.revision_lock(name));
  head bigint;
BEGIN
  IF semel.reads_committed() THEN
    SELECT h.revision INTO head FROM semel.revision_heads h WHERE h.name = revision_require.name;
  ELSE
    -- The snapshot may be older than the last publisher's commit, which only locking the row reveals.
    BEGIN
      SELECT h.revision INTO head FROM semel.revision_heads h WHERE h.name = revision_require.name FOR SHARE;
    EXCEPTION WHEN serialization_failure THEN
      head := NULL;
    END;
  END IF;
  RETURN CASE WHEN head = revision THEN 'current' ELSE 'stale' END;
END $$;
