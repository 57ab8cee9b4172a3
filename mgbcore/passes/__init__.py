"""Rewrites of a schedule. None changes a bit of any result, and none names an operator."""
