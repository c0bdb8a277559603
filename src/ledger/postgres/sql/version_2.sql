-- These two take a bound now.
DROP FUNCTION IF EXISTS semel.free_units(text), semel.reclaim(text);
