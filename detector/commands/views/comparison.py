"""The result of `compare`."""

from typing import TYPE_CHECKING

from detector.commands.views.parts import scored_images
from detector.runtime.display import Table, View, shows

if TYPE_CHECKING:
    from detector.evaluation.comparison import Comparison


@shows("Comparison")
def compared(result: "Comparison") -> View:
    from detector.evaluation.comparison_page import HEADERS, method, table_rows

    runtimes = {model.runtime for model in result.models} - {None}
    shown_columns = len(HEADERS) if len(runtimes) > 1 else HEADERS.index("runtime")  # a terminal has little room
    return [
        Table(HEADERS[:shown_columns], [row[:shown_columns] for row in table_rows(result)]),
        *scored_images(result.images, result.left_out, None),
        *method(result),
        f"Report: {result.page}",
    ]
