"""A list of kernels over numbered buffers: what the passes rewrite and the planner places."""
