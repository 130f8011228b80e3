import json
import shutil
from pathlib import Path

import numpy as np

from detector.config.recipe import Augmentation
from detector.data.dataset import open_dataset
from detector.data.sampling.augment import Sampler
from detector.data.sampling.cache import ImageCache
from detector.data.sampling.clips import ClipSampler
from detector.data.splitting.folds import make_folds
from detector.data.splitting.hold_out import open_for_training
from detector.data.videos import sequences
from detector.evaluation.resampling import draw_weights
from tests.support import ANNOTATIONS, edit_json


def names(split):
    return [[Path(file).stem for file in split.images.files[video]] for video in sequences(split.images)]


def test_frames_are_sorted_and_gaps_repeats_and_shared_videos_reported(clips):
    clean = open_dataset(clips)
    assert not clean.problems and [len(video) for video in names(clean.splits["train"])] == [8, 8, 8]

    def change(coco):
        coco["images"][7]["frame_id"], coco["images"][9]["frame_id"] = 20, 0
        coco["images"][16:] = coco["images"][:15:-1]

    edit_json(clips / "train" / ANNOTATIONS, change)
    for split in ("train", "valid"):
        edit_json(clips / split / ANNOTATIONS, lambda coco: coco.update(videos=[{"id": 0, "name": "yard.mp4"}]))
    dataset = open_dataset(clips)
    assert sorted(names(dataset.splits["train"])) == names(clean.splits["train"])
    assert {problem.kind: problem.count for problem in dataset.problems} == {
        "frame_gap": 2,
        "repeated_frame": 1,
        "shared_video": 1,
    }


def test_mot_gives_what_coco_vid_gives(clips):
    coco = json.loads((clips / "train" / ANNOTATIONS).read_text())
    for image in coco["images"]:
        video, frame = Path("mot/train", f"seq{image['video_id']}"), image["frame_id"] + 1
        for folder in ("img1", "gt"):
            (video / folder).mkdir(parents=True, exist_ok=True)
        shutil.copy(clips / "train" / image["file_name"], video / f"img1/{frame:06}.png")
        with (video / "gt/gt.txt").open("a") as lines:
            for box in (box for box in coco["annotations"] if box["image_id"] == image["id"]):
                print(frame, 1, *box["bbox"], 1, box["category_id"], 1.0, sep=",", file=lines)
    mot, coco_vid = (open_dataset(path).splits["train"] for path in ("mot", clips))
    np.testing.assert_array_equal(mot.objects.xywh, coco_vid.objects.xywh)
    np.testing.assert_array_equal(sequences(mot.images), sequences(coco_vid.images))


def test_hold_outs_folds_and_resampling_keep_videos_whole(clips):
    folds = make_folds(open_for_training(clips), 5)
    assert len({file for fold in folds for file in fold.splits["val"].images.files}) == 40
    for dataset in (open_for_training(clips / "train" / ANNOTATIONS), *folds):
        train, val = dataset.splits.values()
        assert len(val) == 8 and not set(train.images.videos) & set(val.images.videos)
    weights = draw_weights(train).reshape(-1, 4, 8)
    assert (weights == weights[..., :1]).all() and weights.std() > 0.5


def test_a_clip_is_frames_in_order_under_one_augmentation(clips):
    split = open_for_training(clips).splits["train"]
    sampler = ClipSampler(Sampler(split, ImageCache(split.images, 64, 2**20), 0), 3)
    samples = sampler.samples(0, range(90), 64, Augmentation())
    images = np.array([sample.placements.images for sample in samples]).reshape(30, 3, 4)
    extents = np.array([sample.placements.extents for sample in samples]).reshape(30, 3, 4, 4)
    assert (extents == extents[:, :1]).all() and (images // 8 == images[:, :1] // 8).all()
    steps = np.diff(images, axis=1)
    assert set(steps.ravel()) == {1, 2} and (steps[:, 0] == steps[:, 1]).all()
