"""Draft seeds from commits and sessions."""
