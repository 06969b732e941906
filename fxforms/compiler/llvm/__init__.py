"""Writing LLVM IR, one instruction or elementwise op at a time.

IR is written as text, which is far quicker than `llvmlite.ir`.

A vector that is longer than what is left of a loop has spare lanes. All code here keeps one
invariant about them: **a spare lane may hold any value, and nothing may depend on which.**

- Every op is defined for every value. None traps or gives poison: integer divisors are replaced
  before the division, and shifts and conversions out of range are selected away (`scalar_ops`).
- No spare lane touches memory. Loads, stores, gathers and scatters take a count (`vectors`).
- No spare lane reaches another lane. A reduction puts its identity there first (`codegen`).
- LLVM may not assume that zeros in give zero out, since 0 / 0 is NaN. `builder` fences each vector
  division, which also protects lanes that are real and known to be zero.
"""
