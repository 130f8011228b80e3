"""Task-aligned assignment and the losses. Nothing here reads a value back from the device."""
