"""Layouts, memory and `Tensor`: what every other part builds on."""
