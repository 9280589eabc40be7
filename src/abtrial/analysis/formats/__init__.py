"""Results as other tools save them, each read into rows with a variant, a seed and a repeat."""
