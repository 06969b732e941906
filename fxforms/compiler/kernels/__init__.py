"""Library kernels: lowerings of whole ops. Each module here is imported on the first lookup."""
