"""Services beside checks and agents, with real PostgreSQL and Redis."""

import socket

import pytest

from keryx.core.documents import parse_record
from keryx.core.errors import InvalidInput
from keryx.verify.criteria import ProjectFile
from tests.support.judging import decisive, finding, judge
from tests.support.machine import processes_with, repository, require, script, terminal
from tests.support.postgres import find_postgres

SERVES_FILES = 'services = [{{run = "python serve.py {0}", port = {0}}}]'
SERVE = """import sys, socket
server = socket.create_server(('127.0.0.1', int(sys.argv[1])))
while True: server.accept()[0].send(b'1')
"""


@pytest.mark.needs("sandbox", "psql", "redis-server")
def test_each_run_gets_fresh_databases_at_the_urls_that_the_tests_use(tmp_path):
    require(None if find_postgres() else "PostgreSQL's server is not installed")
    url = "postgresql://shop:any@localhost/shop_test"
    settings = f'services = [{{url = "{url}", prepare = "psql {url} -f schema.sql"}}, "redis://localhost:6380"]'
    before = {"keryx.toml": settings, "schema.sql": "create table t (n int);", "total.sh": "echo select 0"}
    check = f'psql {url} -c "insert into t values (5)" && test "$(sh total.sh | psql {url} -At)" = 5'
    counts = 'test "$(redis-cli -p 6380 incr runs)" = 1'
    judgement = judge(tmp_path, before, {"total.sh": "echo 'select sum(n) from t'"}, f"{check} && {counts}")
    assert (decisive(judgement), judgement.checks[0].passed_before) == (("verified",), False)
    assert not [each for each in processes_with("6380") if "redis-server" in each.info["cmdline"][0]]


@pytest.mark.needs("sandbox", "redis-server", "hermes")
def test_the_agent_gets_its_own(hub, tmp_path):
    project = repository(tmp_path / "project", {"keryx.toml": 'services = "redis"'})
    ask = "import socket; s = socket.create_connection(('localhost', 6379)); s.send(b'PING\\r\\n'); print(s.recv(9))"
    goal = script([terminal(f'python -c "{ask}" > answer.txt'), {"say": "Asked."}])
    assert hub.run(goal, project, runner="hermes", checks="grep PONG answer.txt")["verdict"] == "verified"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("service", "cause"),
    [
        ('{run = "echo no licence; exit 3", port = 4000}', "it exited with 3"),
        ('{run = "sleep 60", ready = "false", timeout_seconds = 0.2}', "not ready within 0.2 s"),
        ('{run = "sleep 60", ready = "true", prepare = "false"}', "`prepare` command failed"),
    ],
)
def test_one_that_does_not_start_is_not_the_works_fault(tmp_path, service, cause):
    judgement = judge(tmp_path, {"keryx.toml": f"services = [{service}]"}, {"a": "1"}, "test -f a")
    assert judgement.verdict == "unproven" and cause in finding(judgement, "broken_environment").message


@pytest.mark.slow
def test_without_a_sandbox_the_users_own_server_is_never_used(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as live:
        before = {"keryx.toml": SERVES_FILES.format(live.getsockname()[1]), "serve.py": SERVE}
        judgement = judge(tmp_path, before, {"a": "1"}, "test -f a", config={"sandbox": False})
    assert "something else listens" in finding(judgement, "broken_environment").message


@pytest.mark.needs("sandbox")
def test_the_agent_cannot_pass_by_editing_a_services_script(tmp_path):
    before = {"keryx.toml": SERVES_FILES.format(4000), "serve.py": SERVE}
    check = "python -c \"import socket; assert socket.create_connection(('localhost', 4000)).recv(1) == b'2'\""
    assert "check_changed" in decisive(judge(tmp_path, before, {"serve.py": SERVE.replace("b'1'", "b'2'")}, check))


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ('"postgres:16"', "a table with `run`"),
        ('[{url = "redis", port = 7000}]', "takes no `port`"),
        ('["redis", "redis://localhost/1"]', "two services have the port 6379"),
        ('"mysql"', "a table with `run`"),
        ('"postgres://db.example/shop"', "runs at localhost"),
        ('"postgres://localhost:port"', "Port"),
        ('[{run = "serve"}]', "needs `port` or `ready`"),
    ],
)
def test_a_bad_one_is_refused_with_its_line(value, cause):
    with pytest.raises(InvalidInput, match=f"line 2.*{cause}"):
        parse_record(ProjectFile, f"checks = 'true'\nservices = {value}\n".encode(), "keryx.toml")
