import re
import subprocess
import uuid
from urllib.parse import urlsplit

import pytest

from keryx.access.queries import list_users
from tests.support.connector import Connector, Person
from tests.support.forms import PASSWORD, submit, visitor, words


@pytest.fixture
def add_user(desk):
    def add_user(role):
        name = f"{role}-{uuid.uuid4().hex[:6]}"
        done = desk.hub.keryx("user", "create", name, "--role", role, "--project", desk.project, stdin=PASSWORD + "\n")
        assert done.returncode == 0, done.stderr
        return name

    return add_user


def test_only_an_approvers_token_signs_in_and_the_session_ends_with_it(desk):
    http, tokens = visitor(desk.hub), ["kx_wrong", desk.agent, desk.hub.address["tokens"]["admin"]]
    assert [http.post("/sign-in", data={"token": token}).status_code for token in tokens] == [401, 403, 403]
    assert http.post("/sign-in", data={"token": desk.first, "next": "//elsewhere.example"}).url.path == "/inbox"
    assert desk.hub.request("GET", "/v1/me", token=http.cookies["keryx_session"])[0] == 401
    desk.hub.keryx("token", "revoke", "first", "--project", desk.project)
    assert http.get("/inbox").url.path == "/sign-in"


def test_a_password_is_kept_as_argon2_and_guesses_are_limited(desk, add_user):
    name, http = add_user("approver"), visitor(desk.hub)
    with desk.hub.store.read() as reader:
        assert [each[:10] for each in list_users(reader, desk.project, name).values()] == ["$argon2id$"]
    answer = http.post("/sign-in", data={"name": name, "password": PASSWORD}, follow_redirects=False)
    assert re.search("HttpOnly.*SameSite=lax", answer.headers["Set-Cookie"])
    over_tls = {"Origin": f"https://{answer.url.netloc.decode()}"}
    answer = http.post("/sign-in", data={"name": name, "password": PASSWORD}, headers=over_tls, follow_redirects=False)
    assert "Secure" in answer.headers["Set-Cookie"]
    guesses = [http.post("/sign-in", data={"name": name, "password": f"guess {each}"}).status_code for each in range(7)]
    assert guesses[:5] == [401] * 5 and 429 in guesses


def test_a_link_signs_the_owner_in_once_and_only_for_the_passphrase(machine):
    link = machine.json("open")["url"]
    http = visitor(machine)
    assert http.get(link).url.path == "/inbox" and visitor(machine).get(link).status_code == 401
    machine.keryx("passphrase", "set", stdin="open sesame now\nopen sesame now\n")
    assert http.get("/inbox").url.path == "/sign-in"
    for command in (["open", "--print"], ["user", "create", "intruder"]):
        refused = machine.keryx(*command, stdin=f"wrong\n{PASSWORD}\n")
        assert refused.returncode and not refused.stdout
    assert http.get(machine.json("open", stdin="open sesame now\n")["url"]).url.path == "/inbox"


@pytest.mark.needs("root", "curl")
def test_the_link_that_the_browser_is_given_is_useless_to_another_user_of_the_machine(machine, tmp_path):
    machine.keryx("open", env={"BROWSER": f"sh -c 'echo $0 > {tmp_path}/link' %s"})
    fetch = [
        "curl",
        "-so",
        "/dev/null",
        "--noproxy",
        "*",
        "-w",
        "%{http_code}",
        (tmp_path / "link").read_text().strip(),
    ]
    statuses = [subprocess.run(fetch, user=user, capture_output=True, text=True).stdout for user in (65_534, 0, 0)]
    assert statuses == ["401", "303", "401"]


def test_a_viewer_sees_and_can_do_nothing(desk, add_user):
    action, http = desk.propose(), visitor(desk.hub, name=add_user("viewer"), password=PASSWORD)
    page = http.get(f"/actions/{action['id']}")
    assert "cannot decide" in words(page)
    consent = http.get(urlsplit(Connector(desk.hub).authorize().headers["Location"]).path)
    assert "cannot allow" in words(consent) and 'value="allow"' not in consent.text
    csrf = re.search(r'name="csrf" value="(\w+)"', http.get("/account").text)[1]
    tries = [
        http.post(page.url, data={"csrf": csrf, "decision": "accept", "digest": action["digest"]}),
        http.post("/tasks/new", data={"csrf": csrf, "goal": "true", "runner": "shell"}),
        http.post("/admin/tokens", data={"csrf": csrf, "do": "token", "name": "x", "role": "admin"}),
        http.get("/admin/users"),
    ]
    assert [each.status_code for each in tries] == [403] * 4 and desk.get(action)["status"] == "waiting"


def test_an_admin_manages_one_project_and_each_change_ends_what_it_should(desk, add_user):
    http = visitor(desk.hub, name=add_user("admin"), password=PASSWORD)
    name, users = f"colleague-{desk.project}", http.get("/admin/users")
    theirs = {"name": name, "role": "approver", "password": PASSWORD}
    assert submit(http, users, do="add", **theirs, project="default").status_code == 403
    assert "10 to 1,000 characters" in words(submit(http, users, do="add", **theirs | {"password": "short"}))
    submit(http, users, do="add", **theirs)
    for change in ({"do": "password"}, {"do": "role", "role": "viewer"}, {"do": "remove"}):
        colleague = visitor(desk.hub, name=name, password=PASSWORD)
        assert submit(http, users, **theirs | change).status_code == 200
        assert colleague.get("/inbox").url.path == "/sign-in"
    assert visitor(desk.hub).post("/sign-in", data=theirs).status_code == 401

    made = submit(http, http.get("/admin/tokens"), do="token", name="ci", role="agent")
    token = re.search(r"kx_[\w-]+", made.text)[0]
    assert desk.hub.request("GET", "/v1/me", token=token)[1]["project"] == desk.project
    assert token not in submit(http, made, do="revoke", name="ci").text
    assert desk.hub.request("GET", "/v1/me", token=token)[0] == 401


def test_the_yes_of_an_approver_who_lost_the_role_does_not_count(desk, add_user):
    desk.declare(approvers=2)
    action, name = desk.propose(), add_user("approver")
    http = visitor(desk.hub, name=name, password=PASSWORD)
    submit(http, http.get(f"/actions/{action['id']}"), decision="accept")
    desk.hub.keryx("user", "role", name, "viewer", "--project", desk.project)
    assert (desk.decide(action)[1]["status"], desk.runs) == ("waiting", [])


def test_a_user_changes_their_own_password_and_signs_out(desk, add_user):
    name, new = add_user("viewer"), "quite another one"
    http, other = (visitor(desk.hub, name=name, password=PASSWORD) for _ in range(2))
    account = http.get("/account")
    assert submit(http, account, old="not the one", new=new, again=new).status_code == 401
    account = submit(http, account, old=PASSWORD, new=new, again=new)
    assert "is changed" in words(account) and other.get("/inbox").url.path == "/sign-in"
    session, csrf = http.cookies["keryx_session"], re.search(r'name="csrf" value="(\w+)"', account.text)[1]
    http.post("/sign-out", data={"csrf": csrf})
    assert http.get("/inbox", headers={"Cookie": f"keryx_session={session}"}).url.path == "/sign-in"


def test_a_connected_client_is_listed_and_can_be_cut_off(desk, add_user):
    token = Connector(desk.hub).connect(Person(desk.hub, desk.project))["access_token"]
    http = visitor(desk.hub, name=add_user("admin"), password=PASSWORD)
    page = http.get("/admin/clients")
    assert "client.example" in words(page) and desk.hub.request("POST", "/mcp", {}, token)[0] != 401
    assert "No connected clients" in words(submit(http, page, do="revoke"))
    assert desk.hub.request("POST", "/mcp", {}, token)[0] == 401
