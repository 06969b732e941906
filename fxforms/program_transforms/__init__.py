"""Transforms of whole programs, with which the primitives that hold programs write their rules.

Each runs a program under an interpreter and traces the outcome (`retrace`): `batch` for `vmap`,
`differentiate` for forward mode, and `split` for reverse mode. `loop_bodies` applies them to loops.
"""
