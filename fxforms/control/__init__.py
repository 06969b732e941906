"""Primitives that hold code to run: programs for calls, branches and loops, or Python."""
