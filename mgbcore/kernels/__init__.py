"""What operators ask of a device: descriptions of work on regions of memory."""
