"""The CPU back end: turns kernels into the prepared kernels of `_ext/cpu`."""
