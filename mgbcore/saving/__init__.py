"""Writes a program's graph to a file, and reads it back."""
