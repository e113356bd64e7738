"""Judges cases, and adds the verdicts up into a report."""
