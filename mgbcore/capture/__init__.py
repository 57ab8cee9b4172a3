"""`compile` and `grad`, which defer a function's array operations and run them as programs.

Twins hand each operation to a `Deferrer`. If its rule allows, it is recorded as a deferred call,
and Python gets a stand-in. When a value is needed, the calls that it depends on run as a program.
The parts that every operation passes through are in `_ext/capture`.
"""
