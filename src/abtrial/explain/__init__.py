"""Describe how the arms of a stored run differ."""
