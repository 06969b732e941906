"""`Tensor`, the mutable handle that user code sees. All aliasing and mutation end in this layer."""
