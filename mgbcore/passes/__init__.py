"""Rewrites of a schedule. They ask kernels and back ends, and recognise neither by name.

A pass may change the order in which a reduction adds its values, and no other bit of a result.
"""
