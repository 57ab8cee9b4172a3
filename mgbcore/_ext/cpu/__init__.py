"""The CPU's prepared kernels, and the threads and vector routines that they share."""
