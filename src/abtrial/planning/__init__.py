"""Say what an experiment will cost and can show, before it runs."""
