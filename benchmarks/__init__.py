"""Comparisons with JAX, torch.func and autograd. docs/reference/performance.md has the method."""
