"""Published baselines, intervals, and how scores are printed."""
