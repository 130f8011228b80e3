"""COCO scores, curves and the confusion matrix. Nothing here imports torch by itself."""
