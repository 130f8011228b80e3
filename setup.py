"""Keep the OpenCV and the ONNX Runtime that the environment already has. All else is in pyproject.toml.

Each has several builds under different names, such as opencv-python and opencv-contrib-python-headless. They share
their files, so pip would write one over another without a word.
"""

import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

from setuptools import setup

MODULES = {"opencv-python": "cv2", "opencv-python-headless": "cv2", "onnxruntime": "onnxruntime"}
# Prints the packages that provide each module, for the modules that are present.
FIND_PROVIDERS = """
import importlib.metadata, importlib.util, json, sys
providers = importlib.metadata.packages_distributions()
present = [name for name in sys.argv[1:] if getattr(importlib.util.find_spec(name), "origin", None)]
print(json.dumps({name: providers.get(name, []) for name in present}))
"""


def installed_providers() -> dict[str, list[str]]:
    """pip hides the environment from a build by means of PYTHONPATH, which `-E` ignores."""
    command = [sys.executable, "-E", "-P", "-c", FIND_PROVIDERS, *MODULES.values()]
    return json.loads(subprocess.check_output(command))


def adapt(requirement: str, providers: dict[str, list[str]]) -> list[str]:
    """An installed build needs only the lowest version. One that pip does not know, such as apt's, is left alone."""
    name, lowest, *_ = re.split(">=|,", requirement)
    module = MODULES.get(name)
    if module not in providers:
        return [requirement]
    return [f"{provider}>={lowest}" for provider in providers[module]]


if __name__ == "__main__":
    declared = tomllib.loads(Path("pyproject.toml").read_text())["tool"]["detector"]["dependencies"]
    providers = installed_providers()
    setup(install_requires=[adapted for requirement in declared for adapted in adapt(requirement, providers)])
