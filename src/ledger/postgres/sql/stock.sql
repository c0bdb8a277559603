-- Stock. Every call locks its items in the order of their names, and only then touches a hold.

CREATE OR REPLACE FUNCTION semel.unknown_item(sku text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  RAISE no_data_found USING MESSAGE = 'semel: there is no item ' || to_json(sku) || '; stock_set makes one';
END $$;

-- On hand less the live holds, which may be below zero. NULL for an unknown item. With "wanted" it tells only whether
-- there are that many, and reads no more expired holds than that takes.
CREATE OR REPLACE FUNCTION semel.free_units(item text, wanted bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  t timestamptz := semel.clock();
BEGIN
  RETURN (SELECT on_hand - held + (SELECT coalesce(sum(quantity), 0) FROM (
            SELECT quantity FROM semel.holds WHERE sku = item AND counted AND expires_at <= t
            LIMIT CASE WHEN wanted NOT BETWEEN on_hand - held AND on_hand THEN 0 ELSE wanted - on_hand + held END) expired)
          FROM semel.stock WHERE sku = item);
END $$;

-- Stops counting up to "most" of the item's expired holds, and says how many. The caller has locked the item.
CREATE OR REPLACE FUNCTION semel.reclaim(item text, most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  t timestamptz := semel.clock();
  lines bigint;
  units bigint;
BEGIN
  WITH freed AS (
    UPDATE semel.holds SET counted = false
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM semel.holds WHERE sku = item AND counted AND expires_at <= t
                            LIMIT greatest(most, 0)))
    RETURNING quantity
  )
  SELECT count(*), sum(quantity) INTO lines, units FROM freed;
  IF lines > 0 THEN
    UPDATE semel.stock SET held = held - units WHERE sku = item;
  END IF;
  RETURN lines;
END $$;

-- Takes some units and holds some, if that many are free. NULL for an unknown item.
CREATE OR REPLACE FUNCTION semel.use_units(item text, to_take bigint, to_hold bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
  enough boolean;
  lacking bigint;
BEGIN
  LOOP
    UPDATE semel.stock SET on_hand = on_hand - to_take, held = held + to_hold
    WHERE sku = item AND on_hand - held >= to_take + to_hold;
    IF FOUND OR enough THEN
      RETURN FOUND;
    END IF;
    -- Once an item is sold out, a refusal takes no lock and writes nothing.
    enough := semel.free_units(item, to_take + to_hold) >= to_take + to_hold;
    IF enough IS NOT TRUE THEN
      RETURN enough;
    END IF;
    SELECT to_take + to_hold - on_hand + held INTO lacking FROM semel.stock WHERE sku = item FOR UPDATE;
    -- Each hold has a unit or more. A few extra spare the next callers this detour.
    PERFORM semel.reclaim(item, lacking + 100);
  END LOOP;
END $$;

CREATE OR REPLACE FUNCTION semel.stock_available(sku text) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  units bigint := CASE WHEN semel.check_name('the sku', sku) THEN semel.free_units(sku, NULL) END;
BEGIN
  RETURN CASE WHEN units IS NOT NULL OR semel.unknown_item(sku) THEN greatest(units, 0) END;
END $$;

CREATE OR REPLACE FUNCTION semel.stock_set(sku text, quantity bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
  on_hold bigint;
BEGIN
  IF semel.check_name('the sku', sku) AND semel.check_quantity(quantity, 0) THEN
    INSERT INTO semel.stock VALUES (sku, quantity) ON CONFLICT ON CONSTRAINT stock_pkey DO UPDATE SET on_hand = quantity
    RETURNING held INTO on_hold;
  END IF;
  RETURN CASE WHEN on_hold = 0 THEN quantity ELSE semel.stock_available(sku) END;
END $$;

CREATE OR REPLACE FUNCTION semel.stock_add(sku text, quantity bigint) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  total bigint;
  on_hold bigint;
BEGIN
  IF semel.check_name('the sku', sku) AND semel.check_quantity(quantity) THEN
    UPDATE semel.stock s SET on_hand = s.on_hand + quantity WHERE s.sku = stock_add.sku
    RETURNING s.on_hand, s.held INTO total, on_hold;
  END IF;
  IF total > 1e15 THEN
    PERFORM semel.refuse('an item cannot have more than 10^15 units on hand');
  END IF;
  RETURN CASE WHEN on_hold = 0 THEN total ELSE semel.stock_available(sku) END;
END $$;

CREATE OR REPLACE FUNCTION semel.stock_take(sku text, quantity bigint) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
  RETURN semel.check_name('the sku', sku) AND semel.check_quantity(quantity)
         AND coalesce(semel.use_units(sku, quantity, 0), semel.unknown_item(sku));
END $$;

-- The items are in order, each once. Gives what stock_hold gives, or "?" and an unknown item's name.
CREATE OR REPLACE FUNCTION semel.place_hold(hold_id text, skus text[], quantities bigint[], ttl interval) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
  ends_at timestamptz;
  reserved integer := 0;
  fits boolean;
  outcome text;
BEGIN
  FOR i IN 1 .. cardinality(skus) LOOP
    fits := semel.use_units(skus[i], 0, quantities[i]);
    EXIT WHEN fits IS NOT TRUE;
    reserved := i;
  END LOOP;
  IF fits THEN
    -- The first line is the arbiter between holds of one id.
    ends_at := semel.clock() + ttl;
    INSERT INTO semel.holds VALUES (hold_id, 1, skus[1], quantities[1], ends_at) ON CONFLICT DO NOTHING;
    IF FOUND THEN
      IF reserved > 1 THEN
        INSERT INTO semel.holds SELECT hold_id, n + 1, sku, quantity, ends_at
        FROM unnest(skus[2:], quantities[2:]) WITH ORDINALITY l(sku, quantity, n);
      END IF;
      RETURN 'held';
    END IF;
  END IF;

  FOR i IN 1 .. reserved LOOP
    UPDATE semel.stock SET held = held - quantities[i] WHERE sku = skus[i];
  END LOOP;
  SELECT CASE WHEN array_agg(sku ORDER BY line) <> skus OR array_agg(quantity ORDER BY line) <> quantities THEN 'mismatch'
              WHEN min(state) = 'held' AND min(expires_at) <= semel.clock() THEN 'expired' ELSE min(state) END
  INTO outcome FROM semel.holds WHERE id = hold_id;
  RETURN coalesce(outcome, CASE WHEN fits IS NULL THEN '?' || skus[reserved + 1] ELSE 'insufficient' END);
END $$;

CREATE OR REPLACE FUNCTION semel.stock_hold(hold_id text, lines jsonb, ttl interval) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
  size integer := CASE WHEN jsonb_typeof(lines) = 'array' THEN jsonb_array_length(lines) ELSE 0 END;
  valid boolean := semel.check_name('the hold id', hold_id) AND semel.check_duration('the ttl', ttl);
  skus text[];
  quantities bigint[];
  sku text;
  quantity numeric;
  outcome text;
BEGIN
  IF size NOT BETWEEN 1 AND 1000 THEN
    PERFORM semel.refuse('a hold has 1 to 1000 lines, such as [{"sku": "a", "quantity": 2}]');
  END IF;
  FOR i IN 0 .. size - 1 LOOP
    sku := lines -> i ->> 'sku';
    quantity := CASE WHEN jsonb_typeof(lines -> i -> 'quantity') = 'number' THEN (lines -> i -> 'quantity')::numeric END;
    valid := semel.check_name('the sku', sku) AND semel.check_quantity(quantity);
    skus := skus || sku;
    quantities := quantities || quantity::bigint;
  END LOOP;
  IF size > 1 THEN
    SELECT array_agg(item ORDER BY item), array_agg(total ORDER BY item) INTO skus, quantities
    FROM (SELECT l.item COLLATE "C", sum(l.units) FROM unnest(skus, quantities) l(item, units) GROUP BY 1) m(item, total);
  END IF;
  outcome := semel.place_hold(hold_id, skus, quantities, ttl);
  RETURN CASE WHEN NOT starts_with(outcome, '?') OR semel.unknown_item(substr(outcome, 2)) THEN outcome END;
END $$;

CREATE OR REPLACE FUNCTION semel.end_hold(hold_id text, confirm boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
  lines semel.holds[];
  one semel.holds;
  item semel.stock;
  outcome text;
  covered boolean := semel.check_name('the hold id', hold_id);
  t timestamptz;
BEGIN
  -- Most holds have one line and end in time, which takes two statements. The casts keep the planner on the primary key.
  UPDATE semel.stock s SET held = s.held - h.quantity, on_hand = s.on_hand - h.quantity * confirm::integer
  FROM semel.holds h
  WHERE h.id = hold_id AND h.line + 0 = 1 AND h.counted::integer = 1 AND s.sku = ANY (ARRAY[h.sku]) AND s.on_hand >= h.quantity
    AND NOT EXISTS (SELECT FROM semel.holds WHERE id = hold_id AND line = 2)
  RETURNING h.* INTO one;
  IF FOUND THEN
    outcome := CASE WHEN confirm THEN 'confirmed' ELSE 'released' END;
    UPDATE semel.holds SET state = outcome, counted = false
    WHERE id = hold_id AND counted::integer = 1 AND expires_at > semel.clock();
    IF FOUND THEN
      RETURN outcome;
    END IF;
    UPDATE semel.stock SET held = held + one.quantity, on_hand = on_hand + one.quantity * confirm::integer
    WHERE sku = one.sku;
  END IF;

  FOR pass IN 1 .. 2 LOOP
    -- The second reading is under the items' locks.
    lines := ARRAY(SELECT h FROM semel.holds h WHERE id = hold_id ORDER BY line);
    IF (lines[1]).state IS DISTINCT FROM 'held' THEN
      RETURN coalesce((lines[1]).state, 'not_found');
    END IF;
    EXIT WHEN pass = 2;
    FOREACH one IN ARRAY lines LOOP
      SELECT * INTO item FROM semel.stock WHERE sku = one.sku FOR UPDATE;
      covered := covered AND item.on_hand >= one.quantity;
    END LOOP;
  END LOOP;

  t := semel.clock();
  FOREACH one IN ARRAY lines LOOP
    IF confirm AND (one.expires_at <= t OR NOT one.counted) THEN
      covered := covered AND semel.free_units(one.sku, one.quantity) >= one.quantity;
    END IF;
  END LOOP;
  outcome := CASE WHEN confirm AND covered THEN 'confirmed'
                  WHEN NOT confirm AND (lines[1]).expires_at > t THEN 'released' ELSE 'expired' END;
  UPDATE semel.holds SET state = outcome, counted = false WHERE id = hold_id;
  FOREACH one IN ARRAY lines LOOP
    UPDATE semel.stock SET held = held - one.quantity * one.counted::integer,
                           on_hand = on_hand - one.quantity * (outcome = 'confirmed')::integer
    WHERE sku = one.sku RETURNING * INTO item;
    -- A late confirm may have used units that other expired holds still count.
    IF outcome = 'confirmed' AND one.expires_at <= t THEN
      PERFORM semel.reclaim(one.sku, item.held - item.on_hand);
    END IF;
  END LOOP;
  RETURN outcome;
END $$;

CREATE OR REPLACE FUNCTION semel.stock_confirm(hold_id text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
  RETURN semel.end_hold(hold_id, true);
END $$;

CREATE OR REPLACE FUNCTION semel.stock_release(hold_id text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
  RETURN semel.end_hold(hold_id, false);
END $$;

-- Any role can call stock_batch, so it cannot rely on the library's checks.
CREATE OR REPLACE FUNCTION semel.check_batch(
  actions text[], ids text[], lines integer[], skus text[], quantities bigint[], ttls interval[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  IF (array_dims(lines) = ALL (ARRAY[array_dims(actions), array_dims(ids), array_dims(skus), array_dims(quantities),
                                     array_dims(ttls), '[1:' || cardinality(lines) || ']'])
      AND lines[1] = 1 AND actions <@ '{take,hold,confirm,release}' AND array_position(skus, NULL) IS NULL
      AND 0 < ALL (quantities)) IS NOT TRUE
     OR EXISTS (
       SELECT FROM (SELECT unnest(actions), unnest(ids), unnest(ttls)) l(action, id, ttl)
       WHERE action = 'hold' AND (octet_length(id) BETWEEN 1 AND 512 AND ttl > '0' AND ttl <= '3660 days') IS NOT TRUE)
     OR (1 = ALL (lines)) IS NOT TRUE AND EXISTS (
       SELECT FROM generate_subscripts(lines, 1) n
       WHERE (lines[n] = 1 OR (lines[n] - 1, ids[n], ttls[n], actions[n], 'hold'::text)
                              = (lines[n - 1], ids[n - 1], ttls[n - 1], actions[n - 1], actions[n])
                              AND skus[n] COLLATE "C" > skus[n - 1]) IS NOT TRUE) THEN
    PERFORM semel.refuse('these are not the orders of a batch');
  END IF;
END $$;

-- The library's batching handle. Each array has an element for each line, and an order starts at each line 1. Its
-- action is take, hold, confirm or release. Gives an outcome for each order: "busy" if another transaction has an item.
CREATE OR REPLACE FUNCTION semel.stock_batch(
  actions text[], ids text[], lines integer[], skus text[], quantities bigint[], ttls interval[]) RETURNS SETOF text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '200ms' AS $$
DECLARE
  starts integer[] := array_positions(lines, 1);
  ending boolean := actions && '{confirm,release}';
  items text[] := skus;
  busy text[];
  demand record;
  t timestamptz;
  last_line integer;
  i integer;
BEGIN
  PERFORM semel.check_batch(actions, ids, lines, skus, quantities, ttls);
  IF ending THEN
    items := items || ARRAY(SELECT sku FROM semel.holds WHERE id = ANY (ids));
  END IF;
  BEGIN
    PERFORM FROM semel.stock WHERE sku = ANY (items) ORDER BY sku FOR UPDATE;
  EXCEPTION WHEN lock_not_available THEN
    busy := ARRAY(SELECT sku FROM semel.stock WHERE sku = ANY (items) AND sku <> ALL (ARRAY(
      SELECT sku FROM semel.stock WHERE sku = ANY (items) FOR UPDATE SKIP LOCKED)));
  END;

  -- Mostly everything fits and every hold is new, and then all the orders are one.
  IF NOT ending AND busy IS NULL THEN
    BEGIN
      FOR demand IN SELECT sku, sum(quantity)::bigint AS units,
                           coalesce(sum(quantity) FILTER (WHERE action = 'hold'), 0)::bigint AS held
                    FROM (SELECT unnest(actions), unnest(skus), unnest(quantities)) l(action, sku, quantity)
                    GROUP BY sku LOOP
        IF semel.use_units(demand.sku, demand.units - demand.held, demand.held) IS NOT TRUE THEN
          RAISE check_violation;
        END IF;
      END LOOP;
      t := semel.clock();
      INSERT INTO semel.holds SELECT id, line, sku, quantity, t + ttl
      FROM (SELECT unnest(actions), unnest(ids), unnest(lines), unnest(skus), unnest(quantities), unnest(ttls))
           l(action, id, line, sku, quantity, ttl)
      WHERE action = 'hold';
      RETURN QUERY SELECT CASE action WHEN 'hold' THEN 'held' ELSE 'confirmed' END
                   FROM (SELECT unnest(actions), unnest(lines)) l(action, line) WHERE line = 1;
      RETURN;
    EXCEPTION WHEN check_violation OR unique_violation OR numeric_value_out_of_range THEN
    END;
  END IF;

  FOR n IN 1 .. cardinality(starts) LOOP
    i := starts[n];
    last_line := coalesce(starts[n + 1] - 1, cardinality(lines));
    IF busy IS NOT NULL THEN
      IF busy && (skus[i:last_line] || ARRAY(SELECT sku FROM semel.holds WHERE id = ids[i])) THEN
        RETURN NEXT 'busy';
        CONTINUE;
      END IF;
    END IF;
    RETURN NEXT CASE actions[i]
      WHEN 'hold' THEN semel.place_hold(ids[i], skus[i:last_line], quantities[i:last_line], ttls[i])
      WHEN 'take' THEN CASE semel.use_units(skus[i], quantities[i], 0)
                         WHEN true THEN 'confirmed' WHEN false THEN 'insufficient' ELSE '?' || skus[i] END
      ELSE semel.end_hold(ids[i], actions[i] = 'confirm') END;
  END LOOP;
END $$;
