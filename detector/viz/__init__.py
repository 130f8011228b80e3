"""Drawing on images, and figures."""
