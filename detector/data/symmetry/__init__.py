"""Whether a flip or a quarter turn changes what class an object is."""
