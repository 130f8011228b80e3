"""Find a data set's splits, and read each format of labels."""
