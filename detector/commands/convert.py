"""`detector convert`. Its two kinds of work are imported late, as data needs no PyTorch."""

from typing import TYPE_CHECKING

from detector.config.schema import flag_of
from detector.config.settings import ConvertSettings, DataFlags
from detector.errors import UserError

if TYPE_CHECKING:
    from detector.commands.convert_data import ConvertedData
    from detector.commands.convert_network import Converted


def convert(settings: ConvertSettings) -> "Converted | ConvertedData":
    if settings.data is not None and settings.model is None:
        from detector.commands.convert_data import convert_data

        return convert_data(settings.data_source(settings.data), settings.format, settings.out)
    if settings.model is None or settings.data is not None:
        raise UserError("Give either --data, to write a data set, or --model, to write a network.")
    for name in ("format", *DataFlags.model_fields):
        if getattr(settings, name) is not None:
            raise UserError(f"{flag_of(name)} is for --data, and --model is written as our YAML. Leave it out.")
    from detector.commands.convert_network import convert_network

    return convert_network(settings.model, settings.out)
