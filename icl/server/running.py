"""`icl.serve`: puts the routes, the page and the guard together, starts them, and stops them."""

import socket
import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn
from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from threadpoolctl import threadpool_limits

from icl.bank.bank import Bank, embedder_of, store_of
from icl.bank.defaults import chosen_model
from icl.bank.store import BankStore
from icl.core.errors import IclError, notify
from icl.core.installation import release
from icl.core.numerics import is_integer, plain_numbers
from icl.embedding.turns import ENCODER_TURNS
from icl.learners.model_loading import HYBRID, ModelSource
from icl.learners.predictor import Predictor
from icl.learners.recall import read_promise
from icl.learners.saving import is_saved_model
from icl.learners.validated import ValidatedPredictor, validated
from icl.server.batching import Batcher
from icl.server.labelling import Labelling
from icl.server.models import BusyError, ServedBank, ServedModel
from icl.server.page_routes import labelling_routes, model_routes, reading_routes
from icl.server.picking import Picker
from icl.server.predict_routes import Service, predict_routes
from icl.server.security import Guard, refusal, token_for
from icl.server.share_route import add_share_route

#: How long work in progress may take to end, after Ctrl-C.
CLOSING_SECONDS = 3
#: A request waits this long for its turn while other threads compute. Python's default is ten times as long.
THREAD_SWITCH_SECONDS = 0.0005
MAX_HOLDOUT_SHARE = 0.5
PAGE = Path(__file__).parent / "page"
PROBLEMS_SHOWN = 5


def serve(
    bank: Bank | Predictor | str | Path,
    model: ModelSource | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    read_only: bool = False,
    precision: float | None = None,
    recall: Mapping[str, float] | None = None,
    confidence: float | None = None,
    max_cost: float | None = None,
    method: str | None = None,
    holdout_share: float = 0.25,
    overlap: float = 0.0,
    **settings: Any,
) -> None:
    """Serves a bank's labelling page and its predictions, until Ctrl-C. This is `icl serve`.

    Args:
        bank: A bank, a predictor, or the folder of a bank or a saved model. A predictor or a saved model is
            only asked, and its page shows no texts.
        model: What predicts and suggests, as for `Bank.predictor`.
        host: The address to listen on. Any but a loopback one needs a token.
        port: The port. With 0, any free one.
        token: The secret that every request must bring. If one is needed and none is given, one is made up
            and printed.
        read_only: Whether to leave out all that changes the bank. The bank then needs no pool.
        precision: Abstain so that this share of the answers is right, unless a request names another.
        recall: In place of a precision, as for `Bank.predictor`. A request can then name no precision.
        confidence: How sure that must be. The default is 0.9.
        max_cost: The most dollars to spend, over the server's whole life.
        method: What picks the texts to label. The default is the bank's.
        holdout_share: The share of the texts that are drawn at random for the hold-out, up to 0.5.
        overlap: The share of the labelled texts that a second annotator gets too.
        **settings: The model's settings.

    Raises:
        IclError: If the port is taken, an option is wrong, or the model cannot be fitted.

    Examples:
        >>> bank = icl.Bank.open("tickets")
        >>> icl.serve(bank, precision=0.9, read_only=True)  # doctest: +SKIP
    """
    opened = _opened(bank, model, settings)
    must_predict = bool(model or settings)
    if isinstance(opened, Bank) and (own := store_of(opened).manifest.model):
        # If the user has yet to give what it needs, the first fit says so, and labelling still works.
        with suppress(IclError):
            model, settings = chosen_model(own, opened.task, model, settings)
    if model == "tuned" and not read_only:
        notify("The page refits after each label, so it stays on hybrid. To serve tuned, add --read-only.")
        model, settings, must_predict = HYBRID, {}, False
    token = token_for(host, token)
    promise = read_promise(
        precision, recall, confidence, None if isinstance(opened, Bank) else opened.promise
    )
    if not (0 <= holdout_share <= MAX_HOLDOUT_SHARE and 0 <= overlap <= 1):
        raise IclError(f"The hold-out's share is 0 to {MAX_HOLDOUT_SHARE}, and the overlap 0 to 1.")
    with ExitStack() as stack:
        listener = stack.enter_context(_bound_socket(host, port))
        served = (
            ServedBank(opened, model, settings, plain_numbers(max_cost), promise)
            if isinstance(opened, Bank)
            else ServedModel(opened, plain_numbers(max_cost), promise)
        )
        service, picker = Service(opened.task, Batcher(served), promise), None
        stack.callback(served.close)
        routers = [predict_routes(service)]
        name = opened.path.name if isinstance(opened, Bank) else opened.provenance.model
        if isinstance(opened, Bank) and isinstance(served, ServedBank):
            routers.append(reading_routes(BankStore(opened.path), served, service, read_only=read_only))
            add_share_route(routers[-1], opened)
            if not read_only:
                picker = Picker(opened, method, holdout_share, served.cost_tracker)
                labelling = Labelling(BankStore(opened.path), picker, overlap)
                routers.append(labelling_routes(labelling, service))
            _warm_up(service, served, must_predict=bool(must_predict or promise or read_only))
            embedder_of(opened).load()
        else:
            routers.append(model_routes(name, opened.task, service))
            _warm_up(service, served, must_predict=True)
        # BLAS's idle threads spin, and would take the cores from the embedder and the requests.
        stack.enter_context(threadpool_limits(1, "blas"))
        stack.enter_context(ENCODER_TURNS.kept_short())
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(THREAD_SWITCH_SECONDS)
        if picker:
            picker.start()
            stack.callback(picker.close, CLOSING_SECONDS)
        config = uvicorn.Config(
            _create_app(routers, token),
            log_level="warning",
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=CLOSING_SECONDS,
        )
        listener.listen()
        print(f"Serving {name} at {_address(listener, token)} (Ctrl-C stops it)", flush=True)
        _run_until_interrupted(uvicorn.Server(config), listener)


def _opened(
    source: Bank | Predictor | str | Path, model: ModelSource | None, settings: dict[str, Any]
) -> Bank | ValidatedPredictor:
    if isinstance(source, str | Path):
        if not is_saved_model(source):
            return Bank.open(source)
        given: dict[str, Any] = settings | ({"model": model} if model else {})
        return validated(Predictor.load(source, **given))
    if isinstance(source, Bank):
        return source
    if model or settings:
        raise IclError("A predictor is fitted already. Leave the model and its settings out.")
    return validated(source)


def _bound_socket(host: str, port: int) -> socket.socket:
    if not (is_integer(port) and 0 <= port < 2**16):
        raise IclError(f"A port is a whole number from 0 to 65535. Got {port!r}.")
    with ExitStack() as on_failure:
        try:
            family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = on_failure.enter_context(socket.socket(family, kind, protocol))
            # For a restart on the same port. On Windows it would let two servers share one.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
            listener.bind(address)
        except (OSError, UnicodeError) as error:
            raise IclError(f"Cannot listen on {host}, port {port}: {error}. Try another --port.") from None
        on_failure.pop_all()
    return listener


def _warm_up(service: Service, model: ServedModel, *, must_predict: bool) -> None:
    """Fits the model. A bank that has no classes or no default model yet can still be labelled."""
    try:
        model.prepare(service.target)
    except IclError as error:
        if must_predict:
            raise
        notify(f"The page works, but there are no predictions yet. {error}")
    else:
        service.is_ready = True


def _address(listener: socket.socket, token: str | None) -> str:
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    address = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
    return f"{address}?token={quote(token, safe='')}" if token else address


def _run_until_interrupted(server: uvicorn.Server, listener: socket.socket) -> None:
    """In a thread, since a notebook's main thread has an event loop already."""
    stopped = threading.Event()

    def run() -> None:
        try:
            server.run([listener])
        finally:
            stopped.set()

    threading.Thread(target=run, daemon=True).start()
    with suppress(KeyboardInterrupt):
        # With a timeout, since Windows delivers Ctrl-C only between waits.
        while not stopped.wait(0.5):
            pass
    server.should_exit = True
    stopped.wait(CLOSING_SECONDS + 1)


class _PageFiles(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        # Windows's registry may give scripts another type, and a browser then refuses them.
        if str(arguments[0]).endswith(".js"):
            response.headers["content-type"] = "text/javascript; charset=utf-8"
        return response


def _create_app(routers: list[APIRouter], token: str | None) -> FastAPI:
    # FastAPI's own pages of documentation would load scripts from another site.
    app = FastAPI(title="icl-kit", version=release(), docs_url=None, redoc_url=None)
    for router in routers:
        app.include_router(router)
    app.mount("/page", _PageFiles(directory=PAGE))
    app.add_middleware(Guard, token=token)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    @app.exception_handler(IclError)
    async def refuse(_: Request, error: IclError) -> Response:
        return refusal(422, str(error))

    @app.exception_handler(BusyError)
    async def refuse_for_now(_: Request, error: BusyError) -> Response:
        return refusal(503, str(error), {"Retry-After": "1"})

    @app.exception_handler(RequestValidationError)
    async def refuse_body(request: Request, error: RequestValidationError) -> Response:
        if request.method == "POST" and "json" not in request.headers.get("content-type", ""):
            return refusal(422, "Send JSON, with the header `Content-Type: application/json`.")
        # Without the input, which may be large.
        problems = [
            f"{'.'.join(map(str, one['loc'][1:3])) or 'The body':.100}: {one['msg']}."
            for one in error.errors()[:PROBLEMS_SHOWN]
        ]
        return refusal(422, " ".join(problems))

    @app.exception_handler(400)
    async def refuse_unreadable_body(_: Request, error: HTTPException) -> Response:
        return refusal(422, "The body is not JSON in UTF-8, or is nested too deeply.")

    return app
