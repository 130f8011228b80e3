"""What users write: settings, the recipe and YAML."""
