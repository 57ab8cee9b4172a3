"""Devices, the descriptions of the kernels that they implement, and the CPU back end."""
