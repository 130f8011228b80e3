import pytest

from tests.support import MINI


def test_the_parts_costs_add_up_and_heavy_attention_shows(cli):
    summary = cli("info", "--model", MINI, "--attention", "p3=psa+eca", "--imgsz", 320, "--json").json
    parts = [*summary["nodes"], summary["head"]]
    assert sum(part["parameters"] for part in parts) == summary["deployed_parameters"]
    assert sum(part["gflops"] for part in parts) == pytest.approx(summary["gflops"])
    assert sum(part["latency_ms"] for part in parts) == pytest.approx(summary["latency_ms"], rel=0.1)
    (p3,) = (node for node in summary["nodes"] if node["name"] == "p3")
    psa, eca = p3["attention_layers"]
    assert (psa["name"], eca["name"]) == ("psa", "eca") and eca["parameters"] <= 5
    assert 0 < eca["latency_ms"] < psa["latency_ms"] < p3["latency_ms"] and eca["gflops"] < psa["gflops"] < p3["gflops"]
