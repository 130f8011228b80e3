"""Hold-outs and folds that keep an image, its copies and its neighbouring frames on one side."""
