"""Programs: flat, pure, strictly typed records of primitives, with their passes and executor."""
