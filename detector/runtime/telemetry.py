"""Turn off what libraries report to their makers by default. A value in the user's environment wins."""

import os

_SWITCHES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",  # timm downloads through Hugging Face's client
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
}


def turn_off() -> None:
    """Libraries read these as they are imported, and child processes inherit them."""
    for name, value in _SWITCHES.items():
        os.environ[name] = os.environ.get(name) or value
