"""From a graph of operators to a schedule of kernels."""
