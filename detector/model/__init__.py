"""The network: its YAML, its blocks, and the graph that joins them."""
