"""The loop-nest IR and the passes over it, which `pipeline` runs in order. None writes LLVM IR."""
