import json

import pytest

from tests.inference.helpers import ONNX


@pytest.fixture
def predict(cli):
    """`detector predict` with a small ONNX file. Gives the command's result and its JSON lines."""

    def call(*arguments):
        result = cli("predict", "--weights", ONNX, "--json", "--source", *arguments)
        return result, [json.loads(line) for line in result.out.splitlines()]

    return call
