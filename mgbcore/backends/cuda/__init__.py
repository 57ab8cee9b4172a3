"""The CUDA back end. Importing any of its modules imports CuPy."""
