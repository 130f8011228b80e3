"""The result of `compare`."""

from typing import TYPE_CHECKING

from detector.commands.views.parts import scored_images
from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.evaluation.comparison import Comparison


@shows("Comparison")
def compared(result: "Comparison") -> View:
    from detector.evaluation.comparison_text import class_tables, findings, method, model_table

    models = model_table(result)
    if len({model.runtime for model in result.models} - {None}) < 2:  # a terminal has little room for the last column
        models = Table(models.headers[:-1], [row[:-1] for row in models.rows])
    view: View = [models, *findings(result)]
    for title, table in class_tables(result):
        view += [title, table]
    return [*view, *scored_images(result.images, result.left_out, None), *method(result), f"Report: {result.page}"]
