"""The memory planner: which buffers share memory, and where each lies in the arena."""
