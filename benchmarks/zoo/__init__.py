"""Well-known models, exported as their users would, then run, converted and judged."""
