"""Read results files, and the results of other tools."""
