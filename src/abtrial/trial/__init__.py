"""Carry out and score one trial."""
