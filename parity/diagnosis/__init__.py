"""Says where a fault starts, and why."""
