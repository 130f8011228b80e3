"""One file a command. Each takes its settings and returns the record that the command line shows."""
