"""Hiding messages, and quoting a library's error in one."""

import logging

import pytest

from detector.errors import first_line
from detector.runtime import cuda
from detector.runtime.console import holding_back_information, quiet

log = logging.getLogger("detector")


def test_information_stays_hidden_after_a_quiet_block_inside(caplog):
    caplog.set_level(logging.INFO)
    with holding_back_information():
        with quiet():
            log.warning("of a library")
        log.info("said before")
        log.warning("wanted")
    log.info("new")
    assert caplog.messages == ["wanted", "new"]


@pytest.mark.parametrize("hiding", [holding_back_information, quiet])
def test_what_a_program_has_turned_off_stays_off(caplog, hiding):
    logging.disable(logging.ERROR)
    try:
        with hiding():
            log.warning("inside")
        log.warning("after")
    finally:
        logging.disable(logging.NOTSET)
    assert not caplog.messages


@pytest.mark.parametrize(("text", "line"), [("\n no route\nto host", "no route"), ("", "OSError"), (" \n", "OSError")])
def test_the_first_line_of_an_error(text, line):
    assert first_line(OSError(text)) == line


def test_a_gpu_that_fails_without_a_word_is_reported(monkeypatch):
    def fail(number):
        raise RuntimeError

    monkeypatch.setattr(cuda, "run_kernel", fail)
    assert "does not start: RuntimeError" in cuda.gpu_problem.__wrapped__(0)
