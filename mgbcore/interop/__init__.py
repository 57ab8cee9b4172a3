"""The tables that bind Tensor's methods, and NumPy's functions, to ours."""
