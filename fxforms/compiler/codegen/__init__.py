"""From scheduled loop nests to a module of LLVM IR. `main_function` is the way in."""
