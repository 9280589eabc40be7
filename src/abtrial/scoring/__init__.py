"""Turn a trial's saved evidence into scores and findings."""
