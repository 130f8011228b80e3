"""`detector search`."""

from detector.ablation.search.folders import default_folder
from detector.ablation.search.results import Searched
from detector.ablation.search.run import run_search
from detector.config.settings import SearchSettings
from detector.runtime.console import each_warning_once
from detector.runtime.outputs import OutputKind, open_out
from detector.weights.loading import as_weights


@each_warning_once()
def search(settings: SearchSettings) -> Searched:
    settings = as_weights(settings)
    if "out" not in settings.model_fields_set:
        settings = settings.model_copy(update={"out": default_folder(settings)})
    open_out(settings.out, kind=OutputKind.SEARCH)
    return run_search(settings)
