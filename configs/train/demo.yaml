# What `make demo` trains.
data: demo
imgsz: 160
epochs: 15
