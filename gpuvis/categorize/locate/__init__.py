"""Step 1: candidate regions. A mask is a hypothesis, and matching chooses among them."""
