"""Functions that bring their own derivative: `custom_vjp` and `custom_jvp`."""
