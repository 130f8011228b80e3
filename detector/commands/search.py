"""`detector search`."""

from pathlib import Path

from detector.ablation.search.results import Searched
from detector.ablation.search.run import run_search
from detector.config.settings import SearchSettings
from detector.errors import UserError
from detector.runtime.console import each_warning_once
from detector.runtime.outputs import require_folder
from detector.stored.runs import RunFolder
from detector.weights.loading import as_weights


@each_warning_once()
def search(settings: SearchSettings) -> Searched:
    out = Path(settings.out).expanduser()
    require_folder(out, "--out")
    if RunFolder(out).holds_run() or (out / "report.json").exists():
        raise UserError(f"{out} holds a training run or a study. Give the search another --out.")
    return run_search(as_weights(settings))
