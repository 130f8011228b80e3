import json

import pytest

from tests.support import ROOT


@pytest.fixture
def predict(cli):
    """`detector predict` with a small ONNX file. Gives the command's result and its JSON lines."""

    def call(*arguments):
        result = cli("predict", "--weights", ROOT / "tests/stored/1/model.onnx", "--json", "--source", *arguments)
        return result, [json.loads(line) for line in result.out.splitlines()]

    return call
