"""Hardware descriptions, with the passes and primitives that only they need."""
