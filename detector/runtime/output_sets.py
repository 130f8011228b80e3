"""Results of several files that belong together, such as scores and their pictures."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from detector.errors import UserError
from detector.runtime.files import write_content
from detector.runtime.outputs import OutputFolder


def open_out(out: str | Path, names: Iterable[str]) -> OutputFolder:
    """The folder that `--out` names. It refuses now, before any work, if a user's file has one of the names."""
    path = Path(out).expanduser()
    require_folder(path, "--out")
    folder = OutputFolder(path)
    folder.check(*names)
    return folder


def require_folder(path: Path, flag: str) -> None:
    """It need not exist yet, but no file may stand in its way."""
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise UserError(f"{flag} needs {nearest} to be a folder, and it is a file. Choose another name.")


def write_together(folder: OutputFolder, files: Mapping[str, str | bytes]) -> None:
    """No file takes its name until all are written, so a failure leaves the earlier set whole."""
    with ExitStack() as pending:
        for name, content in files.items():
            write_content(pending.enter_context(folder.replacing(name)), content)
