"""The code of each elementwise primitive, one file per family. `scalar_ops` is the way in."""
