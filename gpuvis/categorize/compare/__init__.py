"""Step 4: one distance from each cue, for a region and an exemplar."""
