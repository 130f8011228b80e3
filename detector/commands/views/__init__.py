"""Each command's result, as tables and lines, for a terminal and for a notebook. Importing a view registers it."""

from detector.commands.views import comparison, data, deployment, scores, studies, training

__all__ = ["comparison", "data", "deployment", "scores", "studies", "training"]
