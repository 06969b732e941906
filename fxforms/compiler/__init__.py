"""From a program to native code: rewrites, fused loop nests, LLVM, and the runtime."""
