"""Choose the trials of a run, and the test that is valid for them."""
