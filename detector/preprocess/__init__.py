"""From a decoded image to the network's input: the pixel range, the letterbox and tiles."""
