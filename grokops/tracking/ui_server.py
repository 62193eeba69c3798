"""MLflow's server as `grokops ui` runs it, behind a guard that asks every request for the token."""

import hashlib
import os
import secrets
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose
lazy from mlflow import server
lazy from mlflow.server.assistant.api import assistant_router
lazy from mlflow.server.fastapi_app import create_fastapi_app

from grokops.tracking.ui_token import FILE_VARIABLE, read_token

_COOKIE_SECONDS = 400 * 24 * 3600  # the longest that browsers allow
_FOR_CLIENTS = (
    "`grokops ui` needs its token. Set MLFLOW_TRACKING_TOKEN to the text between `token=` and `#` "
    "in the links that it prints"
)
_FOR_BROWSERS = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>grokops ui</title>
<body style="font: 18px/1.5 system-ui, sans-serif; max-width: 36em; margin: 4em auto">
<h1>This browser is not signed in</h1>
<p>Run <code>grokops ui</code> in a terminal, and open one of the links that it prints.
Give it the same <code>--store</code> as your other commands, if they have one.</p>
<p>You need to do this only once. Afterwards, reload this page.</p>
</html>
"""


@dataclass(frozen=True)
class Guard:
    """ASGI middleware that refuses any request without the token, in a cookie or a header."""

    app: ASGIApp
    token_file: Path

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self.app if scope["type"] == "lifespan" else self._handler(HTTPConnection(scope))
        await handler(scope, receive, send)

    def _handler(self, request: HTTPConnection) -> ASGIApp:
        # The file is read for each request, so that deleting it revokes the token at once.
        if not (token := read_token(self.token_file)):
            return _refusal(request)
        has_cookie = _matches(request.cookies.get(_cookie_name(token), ""), token)
        if _opens_the_page(request) and "token" in request.query_params:
            if has_cookie or _matches(request.query_params["token"], token):
                return _welcome(token)
            return _refusal(request)
        if has_cookie and (_opens_the_page(request) or not _comes_from_another_page(request)):
            return self.app
        if _matches(request.headers.get("authorization", ""), f"Bearer {token}"):
            return self.app
        return _refusal(request)


def _matches(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(), expected.encode())


def _cookie_name(token: str) -> str:
    """Return a cookie name unique to the token, since all ports of a host share their cookies."""
    return f"grokops-{hashlib.sha256(token.encode()).hexdigest()[:12]}"


def _opens_the_page(request: HTTPConnection) -> bool:
    """Return whether the request is for the UI's one page, to which every link leads.

    That page holds no data, so any site may link to it.
    """
    return request.scope.get("method") == "GET" and request.scope["path"] == "/"


def _comes_from_another_page(request: HTTPConnection) -> bool:
    """Return whether a page of another origin sent the request.

    SameSite is not enough, because a page on another port counts as the same site.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    # Older browsers, and websockets in some newer ones, send only this header.
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")


def _welcome(token: str) -> Response:
    """Set the cookie, and redirect to take the token out of the address bar.

    The browser keeps the part after `#` by itself.
    """
    response = RedirectResponse("./", HTTPStatus.SEE_OTHER)
    # A strict cookie would be withheld when a link is followed from a file or from another site.
    response.set_cookie(_cookie_name(token), token, _COOKIE_SECONDS, httponly=True, samesite="lax")
    return response


def _refusal(request: HTTPConnection) -> ASGIApp:
    if request.scope["type"] == "websocket":
        return WebSocketClose()
    headers = {"WWW-Authenticate": "Bearer"}
    if "text/html" in request.headers.get("accept", ""):
        return HTMLResponse(_FOR_BROWSERS, HTTPStatus.UNAUTHORIZED, headers)
    error = {"error_code": "UNAUTHENTICATED", "message": _FOR_CLIENTS}  # as MLflow's client expects
    return JSONResponse(error, HTTPStatus.UNAUTHORIZED, headers)


_SETTINGS = """<script>
localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";
localStorage["mlflow.assistant.panelOpen_v1"] = "false";
localStorage["_mlflow_model_registry_promo_modal_dismissed_v1"] = "true";
// An experiment's list of runs starts with room for whole names, and not for 20 characters.
const stored = Storage.prototype.getItem;
Storage.prototype.getItem = function (key) {
  const name = "attributes.`Run Name`";
  const wide = JSON.stringify({columnOrder: [name], columnWidths: {[name]: 400}});
  const isRunList = /-ExperimentPage-.*-ReactComponentState$/.test(key);
  return stored.call(this, key) ?? (isRunList ? wide : null);
};
// MLflow copies a saved view's filter into the address, and ignores the view at an address that has
// a filter. So take it out again whenever the browser arrives, before MLflow reads the address.
function restoreSavedView() {
  const [path, text] = location.hash.split("?"), query = new URLSearchParams(text);
  if (!query.has("viewStateShareKey")) return;
  for (const key of ["searchFilter", "orderByKey", "orderByAsc", "startTime", "lifecycleFilter",
                     "modelVersionFilter", "datasetsFilter"]) query.delete(key);
  history.replaceState(history.state, "", `${path}?${query}`);
}
restoreSavedView();
addEventListener("popstate", restoreSavedView);
// The registry adds its address to the history twice, so Back would not leave it.
const push = history.pushState;
history.pushState = (state, title, url) => {
  const isHere = new URL(url, location).href === location.href;
  (isHere ? history.replaceState : push).call(history, state, title, url);
};
</script>
<style>[data-assistant-ui] { display: none !important }</style>"""


def create_app() -> Guard:
    """Return MLflow's app behind the guard, set to show runs and without MLflow's assistant."""
    page = Path(str(server.app.static_folder), "index.html").read_text(encoding="utf-8")
    server.app.view_functions["serve"] = lambda: page.replace("</head>", f"{_SETTINGS}</head>")
    assistant_router.routes.clear()
    return Guard(create_fastapi_app(), Path(os.environ[FILE_VARIABLE]))
