"""Learning from a teacher's feature maps, which are computed once and cached."""
