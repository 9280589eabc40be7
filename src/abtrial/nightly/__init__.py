"""Gate a scheduled run against its baseline and its history, and send the alert."""
