"""Convolution, pooling and normalisation."""

from mgbcore._pickled_names import publish as _publish
from mgbcore.nn.convolutions import batch_conv_bias, conv2d, local_conv2d
from mgbcore.nn.dropout import dropout
from mgbcore.nn.normalization import batch_norm, local_response_norm
from mgbcore.nn.pooling import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d
from mgbcore.nn.windows import sliding_window, sliding_window_transpose

__all__ = [
    "adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "batch_conv_bias", "batch_norm",
    "conv2d", "dropout", "local_conv2d", "local_response_norm", "max_pool2d", "sliding_window",
    "sliding_window_transpose",
]  # fmt: skip
_publish(__name__, __all__)
