"""Matrix decompositions."""

from mgbcore.linalg.singular import svd

__all__ = ["svd"]
