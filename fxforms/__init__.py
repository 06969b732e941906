"""Composable function transforms for ordinary NumPy code."""
