"""Library kernels: LLVM IR for whole ops, such as convolution, that are not plain loop nests."""
