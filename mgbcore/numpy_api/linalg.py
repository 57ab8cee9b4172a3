"""`np.linalg`, apart from its norms."""
