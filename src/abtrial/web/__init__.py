"""Serve the results over HTTP."""
