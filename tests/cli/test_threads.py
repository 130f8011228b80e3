import time
from concurrent.futures import ThreadPoolExecutor

import detector


def test_training_and_export_take_turns(monkeypatch):
    running, most = [], []

    def work(settings):
        running.append(settings)
        time.sleep(0.1)
        most.append(len(running))
        running.remove(settings)

    monkeypatch.setattr("detector.commands.train.train", work)
    monkeypatch.setattr("detector.commands.export.export", work)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(detector.train, data="a"), *(pool.submit(detector.export, weights=name) for name in "ab")]
    assert [call.result() for call in calls] == [None] * 3
    assert most == [1, 1, 1]
