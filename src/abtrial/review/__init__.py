"""Score a finished run again, by a person or by changed instruments."""
