"""Step 3: a shortlist of exemplars for each region, and their poses."""
