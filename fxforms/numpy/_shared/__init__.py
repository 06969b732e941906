"""The machinery that the definitions in the other folders are written with."""
