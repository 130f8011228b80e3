"""Files, the console, the hardware and the limits on input."""
