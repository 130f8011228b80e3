"""The checkout's setup.py, on this folder's pyproject.toml."""

import runpy

runpy.run_path("../setup.py", run_name="__main__")
