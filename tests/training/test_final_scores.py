import detector
from detector.training.trainer import Trainer


def test_a_run_ends_with_the_scores_that_val_gives_its_best_weights(learnt, few, monkeypatch):
    assess = Trainer._assess

    def falling(self, detections):
        figures, thresholds = assess(self, detections)
        return figures | {"ap": 1 / (1 + len(self.history))}, thresholds

    with monkeypatch.context() as patched:
        patched.setattr(Trainer, "_assess", falling)
        patched.setattr("detector.evaluation.validation.render", lambda figure: b"")
        patched.setattr("detector.evaluation.validation.detect_split", None)  # the best epoch's detections serve
        trained = detector.train(data=few, weights=learnt.weights, epochs=2, val_every=1, export=False, device="cpu")
    best, last = (detector.validate(weights=weights, data=few) for weights in (trained.best, trained.last))
    assert trained.best_epoch == 1
    assert trained.scores.per_class == best.per_class
    assert trained.scores.per_class != last.per_class
