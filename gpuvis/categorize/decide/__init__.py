"""Step 5: weighing the cues into a score and a confidence."""
