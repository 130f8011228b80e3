"""A YOLO-style detector. The names here are the whole public API; every submodule is internal."""

import lazy_loader

from detector.runtime import telemetry as _telemetry

__version__ = "0.4.0"
# __init__.pyi lists the names. Each is imported on first use, as torch alone takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Here, since every command, call and worker passes this point before it imports ONNX Runtime.
_telemetry.turn_off()
