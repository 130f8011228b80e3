"""Write a study's or a search's results, and lose neither a user's file nor other results."""

import logging
import shutil

from matplotlib.figure import Figure

from detector.errors import some
from detector.runtime.files import claim_folder
from detector.runtime.outputs import OutputFolder, write_together
from detector.viz.figures import render

log = logging.getLogger(__name__)

Files = dict[str, str | bytes]  # contents, by their usual names


def figure_files(figures: dict[str, Figure]) -> Files:
    files: Files = {}
    for stem, figure in figures.items():
        files[f"{stem}.png"] = render(figure)
        files[f"{stem}.pdf"] = render(figure, format="pdf")
    return files


def keep_results(folder: OutputFolder) -> None:
    """Copy the folder's results aside, before those of another study or search replace them."""
    kept = claim_folder(folder.path / "earlier")
    for file in folder.path.iterdir():
        if folder.holds(file.name):
            shutil.copy2(file, kept)
    log.info(f"{folder.path} held other results. They are kept in {kept}.")


def write_results(folder: OutputFolder, files: Files) -> None:
    """A user's file keeps its name, and ours takes another. A refusal here would come after hours of training."""
    names = {usual: folder.free_name(usual) for usual in files}
    write_together(folder, {names[usual]: content for usual, content in files.items()})
    if renamed := [f"{usual} (see {name})" for usual, name in names.items() if name != usual]:
        log.info(f"These files were edited or are your own, so they are kept beside the new ones: {some(renamed, 5)}.")
