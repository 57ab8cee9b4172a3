"""Matrix decompositions."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.linalg.singular import svd

__all__ = ["svd"]
_publish(__name__, __all__)
