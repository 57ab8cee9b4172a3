"""Quantisers, and arithmetic on quantised tensors."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.quant.multi_type import elemwise_multi_type
from mgbcore.quant.quantisers import fake_quant, lsq, tqt

__all__ = ["elemwise_multi_type", "fake_quant", "lsq", "tqt"]
_publish(__name__, __all__)
