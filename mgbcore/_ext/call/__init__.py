"""Runs prepared kernels: for one eager call, or as the steps of a program."""
