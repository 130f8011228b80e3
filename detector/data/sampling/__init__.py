"""Training samples: the cache, augmentation and the loader. Only `loader` imports torch."""
