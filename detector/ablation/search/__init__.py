"""Search for where attention should go, within a latency budget. Each round of it is a small study."""
