# The default model for INT8. Runtimes fuse ReLU into an integer convolution, where SiLU takes two more passes.
base: default
activation: relu
