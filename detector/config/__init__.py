"""What users write: settings, the recipe, the model card and YAML."""
