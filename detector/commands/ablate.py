"""`detector ablate`."""

from pathlib import Path

from detector.ablation.results import Report
from detector.ablation.run import run_study
from detector.ablation.study import read_study
from detector.config.settings import AblateSettings
from detector.errors import UserError
from detector.runtime.console import each_warning_once
from detector.runtime.outputs import require_folder
from detector.stored.runs import RunFolder
from detector.weights.loading import as_weights


@each_warning_once()
def ablate(settings: AblateSettings) -> Report:
    settings = as_weights(settings)
    study = read_study(settings.study, settings.model)
    out = Path(settings.out).expanduser()
    require_folder(out, "--out")
    if RunFolder(out).holds_run() or (out / "search.json").exists():
        raise UserError(f"{out} holds a training run or a search. Give the study another --out.")
    if study.usual_seeds and "seeds" not in settings.model_fields_set:
        settings = settings.model_copy(update={"seeds": study.usual_seeds})
    return run_study(study, settings)
