"""`plan` says when `network` keeps a variant from its remote MCP server."""

import pytest

from abtrial.loading.experiment import load
from helpers.experiments import write_experiment, write_files, write_plugin


def experiment_file(folder, url="https://mcp.example.org/v1?key=SECRET", **variant):
    servers = {"mcpServers": {"docs": {"type": "http", "url": url}}}
    write_files(write_plugin(folder / "house"), {".mcp.json": servers})
    return write_experiment(folder, defaults={}, variants={"a": {"plugins": "house"} | variant})


@pytest.mark.parametrize(
    ("variant", "reached"),
    [
        ({}, False),
        ({"url": "${DOCS_URL}"}, False),
        ({"network": ["example.org"]}, False),
        ({"network": ["mcp.example.org:8443"]}, False),
        ({"mcp": {"docs": {"url": "https://other.example.org"}}}, False),
        ({"network": ["*.example.org"]}, True),
        ({"network": "open"}, True),
        ({"mcp": {"docs": {"command": "serve"}}}, True),
    ],
)
def test_a_server_is_reached_only_if_its_host_is_allowed(tmp_path, variant, reached):
    assert len(load(experiment_file(tmp_path, **variant)).unreachable) == (0 if reached else 1)


def test_plan_names_the_host_and_does_not_call_the_experiment_valid(tmp_path, abtrial):
    said = " ".join(abtrial("plan", experiment_file(tmp_path)).output.split())
    assert "house:docs of variant a cannot be reached" in said
    assert "Add `mcp.example.org` to `network`" in said
    assert "is valid" not in said
    assert "SECRET" not in said
