"""One run of a study, in a process of its own."""

import json
import logging
import os
import sys
import threading

from detector.ablation.executors import train_and_score
from detector.config.settings import TrainSettings, as_list
from detector.data.dataset import open_for_training
from detector.runtime.plugins import load_plugins


def _end_with_study() -> None:
    """The pipe closes however the study ends, SIGKILL included, so no run lives on to hold its folder."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_study, daemon=True).start()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("detector").setLevel(logging.INFO)
    settings = TrainSettings(**json.loads(sys.argv[1]))
    load_plugins(as_list(settings.plugin))
    train_and_score(settings, open_for_training(str(settings.data)))
