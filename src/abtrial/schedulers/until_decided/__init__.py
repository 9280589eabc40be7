"""Run rounds of trials until there is an answer."""
