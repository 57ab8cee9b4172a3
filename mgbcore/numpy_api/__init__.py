"""NumPy's functions, called with tensors: each maps NumPy's signature onto our operators."""
