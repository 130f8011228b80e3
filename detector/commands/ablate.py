"""`detector ablate`."""

from detector.ablation.results import Report
from detector.ablation.run import run_study
from detector.ablation.study import read_study
from detector.config.settings import AblateSettings
from detector.runtime.console import each_warning_once
from detector.runtime.outputs import OutputKind, open_out
from detector.weights.loading import as_weights


@each_warning_once()
def ablate(settings: AblateSettings) -> Report:
    settings = as_weights(settings)
    study = read_study(settings.study, settings.model)
    open_out(settings.out, kind=OutputKind.STUDY)
    if study.usual_seeds and "seeds" not in settings.model_fields_set:
        settings = settings.model_copy(update={"seeds": study.usual_seeds})
    return run_study(study, settings)
