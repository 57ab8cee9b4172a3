"""Twins: copies of Python functions whose calls, operators and subscripts pass through hooks.

The hooks are in `_ext/hooks.pyx`. They hand whatever involves an array to the active `Watcher`,
and know nothing about what it does with it.
"""
