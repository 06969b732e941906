"""Hamiltonian Monte Carlo and NUTS for log-densities written in plain NumPy."""
