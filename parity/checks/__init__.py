"""What users run: `compare`, and the declarations of a suite."""
