"""`detector convert`."""

from dataclasses import dataclass
from pathlib import Path

from detector.config.settings import ConvertSettings
from detector.errors import UserError
from detector.model.architecture import Architecture
from detector.model.spec import dump_model, read_model
from detector.runtime.outputs import OutputFolder
from detector.weights.loading import names_weights, open_weights


@dataclass(frozen=True)
class Converted:
    file: Path
    scale: str
    nodes: list[str]


def convert(settings: ConvertSettings) -> Converted:
    file = Path(settings.out).expanduser()
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"--out {file} must end in .yaml. `convert` writes a network, and no weights.")
    folder = OutputFolder(file.parent)
    folder.check(file.name)
    architecture = _read_architecture(settings.model)
    folder.write(file.name, dump_model(architecture))
    return Converted(file=file, scale=architecture.scale, nodes=list(architecture.spec.nodes))


def _read_architecture(name: str | Path) -> Architecture:
    if names_weights(name):
        checkpoint = open_weights(name)
        checkpoint.refuse_unknown_layers()
        return checkpoint.architecture
    model = read_model(name)
    return Architecture(spec=model.spec, scale=model.scale or model.spec.usual_scale)
