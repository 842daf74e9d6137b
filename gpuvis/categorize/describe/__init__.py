"""Step 2: what aligning and comparing need of a region, computed once."""
