"""Everything that knows LLVM. IR is written as text, which is far quicker than `llvmlite.ir`."""
