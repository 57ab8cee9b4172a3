"""Twins: copies of Python functions whose calls, operators and subscripts pass through hooks.

The hooks, in `_ext/twins/hooks.pyx`, hand whatever involves an array to the thread's `Watcher`.
Code that runs as a twin is *watched*. Code that may touch any array unseen is *foreign*.
"""
