"""Levels, primitives, dispatch, pytrees and errors: what every other layer stands on."""
