"""Primitives that hold programs or functions. Their rules transform what they hold."""
