"""What the Docker sandbox does before it reaches an engine."""

import errno
import os
import socket

import pytest

from abtrial.sandbox.docker import engine
from abtrial.sandbox.docker.dockerfile import add_to_each_stage, with_host_certificates
from abtrial.sandbox.session import Unavailable

CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"


@pytest.mark.parametrize(
    ("code", "advice", "wrong_advice"),
    [
        (errno.EACCES, "Permission denied on the Docker socket .*usermod -aG docker", "Install"),
        (errno.ENOENT, "Install and start Docker", "usermod"),
    ],
)
def test_a_socket_that_does_not_open_gets_advice_for_its_cause(
    code, advice, wrong_advice, tmp_path, monkeypatch
):
    def refuse(self, address):  # Root may open any socket, so file modes would not do.
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/docker.sock")
    with pytest.raises(Unavailable, match=advice) as raised:
        engine.connect()
    assert wrong_advice not in str(raised.value) and f"{tmp_path}/docker.sock" in str(raised.value)


@pytest.mark.parametrize(
    "marked",
    [
        "# syntax=docker/dockerfile:1\nARG BASE\nFROM $BASE AS one\n+\nRUN a\n from two\n+\n",
        "FROM --platform=linux/amd64 \\\n# why\n  one \\\n  AS first\n+\nRUN a",
        "FROM one\r\n+\nRUN a\r\n",
        "FROM one\n+\nCOPY <<-'SQL' <<B /\nSELECT *\nFROM users\n\tSQL\nFROM b\nB\nFROM two\n+\n",
        'FROM one\n+\nRUN psql -c "SELECT * \\\nFROM users \\\n"\n',
        'FROM one\n+\nRUN echo "a <<EOF" $((1 <<2))\nFROM two\n+\n',
    ],
    ids=["stages", "continued", "crlf", "heredocs", "inside-a-command", "no-heredoc"],
)
def test_instructions_are_added_after_each_real_from_and_nowhere_else(marked):
    assert add_to_each_stage(marked.replace("+\n", ""), "+\n") == marked


def test_a_build_gets_the_hosts_certificates_only_if_they_are_named(tmp_path, monkeypatch):
    context = tmp_path / "context"
    context.mkdir()
    (context / "Dockerfile").write_bytes(b"FROM one\nRUN echo \xe9\n")
    (context / ".dockerignore").write_text("*")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with with_host_certificates(context) as unchanged:
        assert unchanged == context

    (tmp_path / "both.pem").write_text(f"a private key\n{CERTIFICATE}")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "both.pem"))
    with with_host_certificates(context) as copy:
        dockerfile = (copy / "Dockerfile").read_bytes()
        assert b"\nARG PIP_CERT=" in dockerfile and dockerfile.endswith(b"\nRUN echo \xe9\n")
        assert (copy / ".abtrial-authority.pem").read_text() == CERTIFICATE
        assert "!.abtrial-authority.pem" in (copy / ".dockerignore").read_text()
    assert (context / "Dockerfile").read_bytes() == b"FROM one\nRUN echo \xe9\n"
