"""Indexing routines. `x[key]` itself belongs to `tensor/`."""
