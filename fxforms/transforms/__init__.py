"""The user-facing transforms: pytrees and tensors in, an interpreter run, results out."""
