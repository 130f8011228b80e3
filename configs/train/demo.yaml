# `--data demo` uses this unless --config names another file, so that it ends in minutes on a CPU.
imgsz: 160
epochs: 8
