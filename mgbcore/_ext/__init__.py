"""The Cython layer: layouts, memory, tensors, threads, CPU kernels and call caches."""
