"""`np.fft` and `scipy.fft`."""
