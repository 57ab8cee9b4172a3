"""Resizing, warping and comparing images."""
