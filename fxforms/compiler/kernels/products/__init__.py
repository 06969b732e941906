"""Contractions, convolutions and pooling."""
