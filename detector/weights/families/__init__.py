"""Other projects' weights files, one family a module."""
