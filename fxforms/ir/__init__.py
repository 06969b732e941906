"""Programs: flat, pure, strictly typed lists of primitive calls, with their passes and executor."""
