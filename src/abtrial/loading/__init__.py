"""Read the files that users write into the model. `experiment.load` is the entry point."""
