"""Comparisons with JAX, torch.func and autograd. See docs/performance.md for the method."""
