# The pretrained model with a one2one branch, which starts as a copy of the one2many one. `train --nms false` uses it.
base: pretrained
head: {one2one: true}
