"""Between a user's function on pytrees of tensors and the flat functions that interpreters run."""
