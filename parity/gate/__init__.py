"""Runs the declarations of a suite."""
