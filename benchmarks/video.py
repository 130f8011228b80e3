"""Peak memory of `detector predict` on a video of 300 frames, and on one of 3,000."""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np
from measure import OURS, flags, measure, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, required=True)
    weights, peaks = parser.parse_args().weights, {}
    with tempfile.TemporaryDirectory() as name:
        for frames in (300, 3000):
            video = Path(name, f"{frames}.mp4")
            writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 30, (640, 480))
            for number in range(frames):
                image = np.full((480, 640, 3), 60, np.uint8)
                writer.write(cv2.circle(image, (3 * number % 640, 240), 80, (60, 200, 255), cv2.FILLED))
            writer.release()
            command = [*OURS, "predict", *flags(weights=weights, source=video, out=video.with_suffix(""))]
            peaks[frames] = measure(command, Path(name, "log")).peak_mb
    report({"peak_mb": peaks, "ratio": peaks[3000] / peaks[300]})


if __name__ == "__main__":
    main()
