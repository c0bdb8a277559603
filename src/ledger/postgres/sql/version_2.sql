-- Only functions change. The forms of free_units and reclaim with one argument stay, for transactions that are open now.
NULL;
