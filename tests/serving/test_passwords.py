"""No password from a URL appears in a message, a traceback or a log."""

import traceback

import pytest
from programs import LOOPBACK, PASSWORD, find_free_port
from service_helpers import serve_rounds

import cb_agents
from cb_agents.cli import main

pytestmark = pytest.mark.parametrize("backend", ["postgresql"])

SECRET = "hunter2"
URLS = [
    "postgresql://app:{secret}@{address}/postgres",
    "postgres://app@{address}/postgres?password={secret}",
    "postgresql://app:{secret}@{closed_address}/postgres",
    "postgresql://app:{secret}%zz@{address}/postgres",
    "postgresql://app:a@{secret}@{address}/postgres",
    "postgresql://app:{secret}/a@{address}/postgres",
    "postgresql://app:a?{secret}@{address}/postgres",
    "postgresql://{address}/postgres?password=a@{secret}",
    "postgresql://app:{secret}@{address}/postgres?unknown=1",
    "postgresql:/app:{secret}@{address}/postgres",
    "postgresql://app:{secret}/postgres",
    "mysql://app:{secret}@{address}/postgres",
    "dbname=postgres password={secret}",
]


@pytest.mark.parametrize("template", URLS)
def test_failure_to_open_quotes_no_password(backend, postgresql_server, capsys, caplog, template):
    url = template.format(
        secret=SECRET,
        address=f"{LOOPBACK}:{postgresql_server.port}",
        closed_address=f"{LOOPBACK}:{find_free_port()}",
    )
    for call in cb_agents.read_service_log, lambda url: cb_agents.DecisionService(None, url):
        with pytest.raises((ValueError, OSError)) as caught:
            call(url)
        assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert main(["serve", url]) == 1
    assert SECRET not in "".join(capsys.readouterr()) + caplog.text


def test_open_service_quotes_no_password(open_service):
    service = open_service(cb_agents.Uniform(2))
    with pytest.raises(KeyError) as caught:
        service.report_reward("absent", 1)
    assert f"postgresql://{LOOPBACK}" in repr(service)
    assert PASSWORD not in repr(service) + str(caught.value)


def test_estimate_quotes_no_password(open_service, clock, path, tmp_path, capsys):
    service = open_service(cb_agents.Uniform(2, seed=0), name="home")
    serve_rounds(service, clock, 60)
    service.settle_expired()
    assert main(["estimate", path, "--name", "home", "--out", str(tmp_path)]) == 0
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert PASSWORD not in "".join(capsys.readouterr()) + report
