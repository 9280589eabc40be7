"""Check a trial's transcript against its other records."""
