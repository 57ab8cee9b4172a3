"""Runs graphs: takes each through lowering, the passes and the planner, and keeps the result."""
