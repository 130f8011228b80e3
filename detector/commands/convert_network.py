"""`detector convert --model`: write a network as our YAML."""

from dataclasses import dataclass
from pathlib import Path

from detector.errors import UserError
from detector.model.spec import NamedModel, dump_model, read_model
from detector.runtime.outputs import OutputKind, open_out_file
from detector.weights.loading import names_weights, open_weights


@dataclass(frozen=True)
class Converted:
    file: Path
    scale: str
    nodes: list[str]


def convert_network(name: str | Path, out: str | Path) -> Converted:
    file = Path(out).expanduser()
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise UserError(f"--out {file} must end in .yaml. `convert` writes a network, and no weights.")
    folder = open_out_file(file, OutputKind.NETWORK)
    model = _network_of(name) if names_weights(name) else read_model(name)
    folder.write(file.name, dump_model(model))
    return Converted(file=file, scale=model.scale or model.spec.usual_scale, nodes=list(model.spec.nodes))


def _network_of(weights: str | Path) -> NamedModel:
    checkpoint = open_weights(weights)
    checkpoint.refuse_unknown_layers()
    architecture = checkpoint.architecture
    head_options = architecture.spec.head_options
    inherited = {key: width for key, width in architecture.inherited.items() if getattr(head_options, key) is None}
    spec = architecture.spec.model_copy(update={"head_options": head_options.model_copy(update=inherited)})
    return NamedModel(spec=spec, scale=architecture.scale)
