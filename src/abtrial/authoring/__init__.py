"""Write and check experiments and seeds."""
