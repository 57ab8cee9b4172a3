"""What runs kernels on each kind of device."""
