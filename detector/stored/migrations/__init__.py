"""Each stored format's chain of upgrades. No code outside this package knows of an older version."""
