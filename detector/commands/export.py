"""`detector export`."""

from detector.config.settings import ExportSettings
from detector.deploy import export as deploy
from detector.deploy.export import Exported


def export(settings: ExportSettings) -> Exported:
    return deploy.export(settings)
