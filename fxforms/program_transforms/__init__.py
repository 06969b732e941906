"""Transforms of whole programs: batch, differentiate, split and retrace."""
