"""`DETECTOR_OFFLINE=1`: nothing is downloaded, and what the caches hold is still used."""

import os


def is_offline() -> bool:
    return os.environ.get("DETECTOR_OFFLINE", "").lower() not in ("", "0", "false")


def tell_libraries() -> None:
    """timm fetches backbones and teachers through Hugging Face's client, which reads this as it is imported."""
    if is_offline():
        os.environ.setdefault("HF_HUB_OFFLINE", "1")
