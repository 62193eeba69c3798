import asyncio
import shutil

import pytest

import grokops
from grokops.storage.location import Location
from grokops.tracking.ui_server import Guard
from grokops.tracking.ui_token import ensure_token, token_file


@pytest.fixture
def location(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "store").mkdir()
    return Location.of(tmp_path / "store")


def reaches_the_app(location, kind, token):
    reached = []

    async def app(scope, receive, send):
        reached.append(scope)

    async def send(message):
        pass

    headers = [(b"authorization", f"Bearer {token}".encode())]
    scope = {"type": kind, "path": "/socket", "query_string": b"", "headers": headers}
    asyncio.run(Guard(app, token_file(location))(scope, None, send))
    return bool(reached)


def test_a_store_keeps_its_token_and_a_copy_gets_another(location, tmp_path):
    token = ensure_token(location)
    assert ensure_token(location) == token
    assert list(location.folder.iterdir()) == []
    assert ensure_token(Location.of(shutil.copytree(location.folder, tmp_path / "copy"))) != token


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.chmod(0o644),
        lambda file: file.unlink(),
        lambda file: file.write_text(""),
        lambda file: file.write_bytes(b"\xff"),
    ],
    ids=["readable by others", "deleted", "empty", "damaged"],
)
def test_a_spoilt_token_lets_nobody_in_and_is_replaced(location, spoil):
    old = ensure_token(location)
    spoil(token_file(location))
    assert not any(reaches_the_app(location, "http", token) for token in (old, "", None))
    assert reaches_the_app(location, "http", ensure_token(location))
    assert not reaches_the_app(location, "http", old)
    assert token_file(location).stat().st_mode & 0o777 == 0o600


def test_a_websocket_needs_the_token(location):
    assert reaches_the_app(location, "websocket", ensure_token(location))
    assert not reaches_the_app(location, "websocket", "wrong")


def test_a_state_folder_that_cannot_be_made_is_explained(location, tmp_path):
    (tmp_path / "state").write_text("a file")
    with pytest.raises(grokops.GrokopsError, match="Set XDG_STATE_HOME"):
        ensure_token(location)
