"""The four interpreters. Each runs a flat function: a list of values in, a list of values out."""
