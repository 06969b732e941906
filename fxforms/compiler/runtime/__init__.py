"""Running generated code: loading it, calling it, and its threads and disk cache.

The native parts of the runtime are themselves written with the LLVM builder, so no C compiler is
needed. `native.py` is the way in, and `services.py` is what generated code can ask for.
"""
