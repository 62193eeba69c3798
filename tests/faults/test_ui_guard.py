"""`grokops ui` serves only those who have its token."""

import json
import shutil
from contextlib import closing
from http.client import HTTPConnection
from http.cookies import SimpleCookie

import psutil
import pytest

from tests import lab
from tests.faults import processes as p

pytestmark = pytest.mark.slow
MODELS = "/api/2.0/mlflow/registered-models"


class Server:
    def __init__(self, store, state, links):
        self.store, self.state, self.links = store, state, links
        self.address, self.token = p.address_and_token(links)
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    def ask(self, method, path, headers=None, body=None):
        host = self.address.removeprefix("http://")
        with closing(HTTPConnection(host, timeout=120)) as connection:
            headers = {"Content-Type": "application/json"} | (headers or {})
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def sign_in(self):
        (cookie,) = SimpleCookie(
            self.ask("GET", f"/?token={self.token}").headers["Set-Cookie"]
        ).values()
        return cookie

    def cookie(self):
        cookie = self.sign_in()
        return {"Cookie": f"{cookie.key}={cookie.value}"}

    def models(self):
        return [
            name
            for (name,) in lab.sql(self.store / "mlflow.db", "SELECT name FROM registered_models")
        ]


@pytest.fixture(scope="module")
def server(empty_store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    store, state = shutil.copytree(empty_store, folder / "store"), folder / "state"
    with p.grokops_ui(store, folder / "log", XDG_STATE_HOME=str(state)) as links:
        yield Server(store, state, links)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/"),
        ("GET", "/?token="),
        ("GET", "/?token=%C3%A9"),
        ("GET", "/health"),
        ("GET", "/static-files/manifest.json"),
        ("GET", "/get-artifact?path=spec.json&run_uuid=0"),
        ("PUT", "/api/2.0/mlflow-artifacts/artifacts/file"),
        ("GET", f"{MODELS}/search"),
        ("OPTIONS", f"{MODELS}/delete"),
        ("DELETE", "/ajax-api/2.0/mlflow/registered-models/delete"),
        ("POST", "/graphql"),
        ("GET", "/no/such/route"),
    ],
)
def test_every_route_needs_the_token(server, method, path):
    wrong_cookie = {"Cookie": f"{server.sign_in().key}=é"}
    for headers in ({}, {"Authorization": f"Bearer {server.token[:-1]}"}, wrong_cookie):
        response = server.ask(method, path, headers)
        assert response.status == 401
        assert server.token not in response.text + str(response.headers)


def test_the_token_lets_a_client_write(server):
    model = {"name": "kept"}
    assert server.ask("POST", f"{MODELS}/create", server.bearer, model).status == 200
    assert server.ask("DELETE", f"{MODELS}/delete", {}, model).status == 401
    assert "kept" in server.models()
    assert server.ask("DELETE", f"{MODELS}/delete", server.bearer, model).status == 200
    assert "kept" not in server.models()


def test_a_client_without_the_token_is_told_the_variable(server, tmp_path):
    words = ["models", "--store", tmp_path / "other", "--tracking-uri", server.address]
    assert "Set MLFLOW_TRACKING_TOKEN" in lab.command(*words, code=1).stderr
    signed_in = lab.environment(MLFLOW_TRACKING_TOKEN=server.token)
    assert "models" in lab.command_json(*words, env=signed_in)


def test_a_link_gives_a_lasting_cookie_that_scripts_cannot_read(server):
    cookie = server.sign_in()
    assert (cookie["httponly"], cookie["samesite"].lower()) == (True, "lax")
    assert int(cookie["max-age"]) >= 365 * 24 * 3600
    assert server.ask("GET", "/?token=outdated", server.cookie()).status == 303


def test_the_cookie_counts_only_on_the_servers_own_page(server):
    def create(name, headers):
        return server.ask("POST", f"{MODELS}/create", server.cookie() | headers, {"name": name})

    for headers in (
        {"Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert create("foreign", headers).status == 401
        assert server.ask("GET", f"{MODELS}/search", server.cookie() | headers).status == 401
        assert server.ask("GET", "/", server.cookie() | headers).status == 200
    assert create("new browser", {"Sec-Fetch-Site": "same-origin"}).status == 200
    assert create("old browser", {"Origin": server.address}).status == 200
    assert "foreign" not in server.models()


def test_the_assistant_is_gone_even_with_the_token(server):
    for method, path in (("GET", "config"), ("GET", "providers"), ("POST", "message")):
        response = server.ask(method, f"/ajax-api/3.0/mlflow/assistant/{path}", server.bearer)
        assert response.status == 404


def test_a_second_command_prints_the_same_token(server):
    same_account = lab.environment(XDG_STATE_HOME=str(server.state))
    found = lab.command_json("ui", "--store", server.store, env=same_account)
    assert (found["url"], found["token"]) == (server.address, server.token)
    assert found["experiments_url"] == server.links["All experiments"]


def test_the_token_is_in_one_private_file_and_on_no_command_line(server):
    files = [file for folder in (server.store, server.state) for file in folder.rglob("*")]
    (file,) = (f for f in files if f.is_file() and server.token.encode() in f.read_bytes())
    assert file.is_relative_to(server.state)
    assert file.stat().st_mode & 0o777 == 0o600
    lines = [" ".join(child.cmdline()) for child in psutil.Process().children(recursive=True)]
    assert any("uvicorn" in line for line in lines)
    assert not any(server.token in line for line in lines)
