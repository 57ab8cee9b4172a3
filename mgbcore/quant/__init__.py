"""Quantisers, and arithmetic on quantised tensors."""
