"""The prediction page and its JSON API."""

import asyncio
import base64
import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib.metadata import version
from time import perf_counter
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from fnd.artifacts.coverage import MEASURED_CHARACTER_COUNT
from fnd.artifacts.explanation import Explanation, Term
from fnd.artifacts.predictor import Predictor
from fnd.config import StrictModel
from fnd.data.labels import FAKE_NEWS_LABELS, LabelSchema
from fnd.features.languages import ENGLISH, UNDETERMINED
from fnd.metrics.registry import METRICS

MAX_BODY_BYTES = 2_000_000
MAX_TEXT_COUNT = 256
MAX_PENDING_REQUEST_COUNT = 128
BODY_TIMEOUT_SECONDS = 15.0

_PREDICT_PATH = "/api/predict"

# Further large bodies wait in the sockets' buffers, which bounds the memory that stalled uploads hold.
_MAX_LARGE_UPLOAD_COUNT = 16

# A linear model scores such a request in a few milliseconds, so it runs in the event loop instead of the worker thread.
_MAX_INLINE_BYTES = 50_000
_MAX_INLINE_TEXT_COUNT = 8


class PredictionRequest(StrictModel):
    """With `explain`, a linear model also returns `explanation` and `terms`."""

    texts: list[str] = Field(max_length=MAX_TEXT_COUNT)
    explain: bool = False


def _create_response_model(schema: LabelSchema) -> type[BaseModel]:
    """Return the response's OpenAPI schema, whose keys depend on the classes."""
    label_type: Any = Literal[*sorted(schema.names)]
    probability_fields: dict[str, Any] = dict.fromkeys(schema.probability_columns, (float | None, ...))
    fraction_description = (
        f"Of the letters in the first {MEASURED_CHARACTER_COUNT} characters, the fraction in words of the train texts."
    )
    term_description = "Uncalibrated. A positive weight favours fake, or the predicted one of more classes."
    prediction_model: Any = create_model(
        "Prediction",
        __doc__="The fields are null for a blank text. With thresholds that were tuned on an "
        "imbalanced corpus, `label` need not be the most probable class.",
        label=(label_type | None, ...),
        **probability_fields,
        known_fraction=(float | None, Field(description=fraction_description)),
        low_coverage=(bool | None, Field(description="The model knows too little of the text to rely on its answer.")),
        terms=(list[Term] | None, Field(None, description=term_description)),
        explanation=(Explanation | None, None),
    )
    return create_model(
        "PredictionResponse",
        __doc__="A prediction for each text, in order, and the time from raw texts to labels.",
        predictions=(list[prediction_model], ...),
        milliseconds=(float, ...),
    )


def build_app(predictor: Predictor) -> ASGIApp:
    """Return the ASGI app for `predictor`. Slow predictions run in one worker thread, so they never block `/health`."""
    # FastAPI's documentation pages would load scripts from another host.
    app = FastAPI(title="fnd", version=version("fnd"), docs_url=None, redoc_url=None)
    executor = ThreadPoolExecutor(1)
    pending_request_semaphore = asyncio.Semaphore(MAX_PENDING_REQUEST_COUNT)
    large_upload_semaphore = asyncio.Semaphore(_MAX_LARGE_UPLOAD_COUNT)
    is_linear = predictor.model.is_linear
    html = _render_page(predictor)
    page_headers = {"Content-Security-Policy": _create_content_security_policy(html)}
    body_schema = {"required": True, "content": {"application/json": {"schema": PredictionRequest.model_json_schema()}}}
    error_responses: dict[int | str, dict[str, Any]] = {
        408: {"description": f"The body took over {BODY_TIMEOUT_SECONDS:g} seconds to arrive."},
        413: {"description": f"The body has over {MAX_BODY_BYTES:,} bytes."},
        422: {"description": f"The body does not match the schema, or has over {MAX_TEXT_COUNT} texts."},
        429: {"description": f"{MAX_PENDING_REQUEST_COUNT} requests are already pending."},
    }

    @app.post(
        _PREDICT_PATH,
        name="predict",
        response_model=_create_response_model(predictor.card.corpus.label_schema),
        responses=error_responses,
        openapi_extra={"requestBody": body_schema},
    )
    async def predict_labels(request: Request) -> Response:
        """Classify texts."""
        content = await _read_body(request, large_upload_semaphore)
        prediction_request = _parse_request(content)
        is_small = len(content) <= _MAX_INLINE_BYTES and len(prediction_request.texts) <= _MAX_INLINE_TEXT_COUNT
        if is_linear and is_small and not prediction_request.explain:
            return _create_response(predictor, prediction_request)
        if pending_request_semaphore.locked():
            raise HTTPException(429, "Too many requests are pending. Try again shortly.", {"Retry-After": "1"})
        async with pending_request_semaphore:
            return await asyncio.wrap_future(executor.submit(_create_response, predictor, prediction_request))

    @app.get("/health", name="health")  # `name` determines the operation ID in the OpenAPI schema
    async def get_health() -> dict[str, str]:
        """Return the server's status and the name of its model."""
        return {"status": "ok", "model": predictor.card.model}

    @app.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(html, headers=page_headers)

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        """Call `predict_labels` directly: FastAPI's middleware and routing take about a fifth of a short request."""
        if scope.get("method") != "POST" or scope["path"] != _PREDICT_PATH:
            await app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            response = await predict_labels(request)
        except HTTPException as error:
            response = await http_exception_handler(request, error)
        await response(scope, receive, send)

    return dispatch_request


def _render_page(predictor: Predictor) -> str:
    template = Environment(loader=PackageLoader("fnd.serve", "."), autoescape=True).get_template("page.html")
    return template.render(
        card=predictor.card,
        metrics=METRICS,
        max_body_bytes=MAX_BODY_BYTES,
        coverage_rule=predictor.coverage_rule,
        language_code=_get_language_code(predictor),
        is_fake_or_real=predictor.card.corpus.label_schema == FAKE_NEWS_LABELS,
    )


def _get_language_code(predictor: Predictor) -> str | None:
    """Return the language of the train texts, or None if it is not English and the model's features do not state it."""
    features = predictor.manifest.model.features
    if features and features.cleaning.language not in (ENGLISH, UNDETERMINED):
        return features.cleaning.language
    return ENGLISH if predictor.card.corpus.english else None


async def _read_body(request: Request, large_upload_semaphore: asyncio.Semaphore) -> bytes:
    content, declared_length = bytearray(), int(request.headers.get("content-length", 0))
    is_small = 0 < declared_length <= _MAX_INLINE_BYTES
    try:
        if declared_length <= MAX_BODY_BYTES:
            async with asyncio.timeout(BODY_TIMEOUT_SECONDS), nullcontext() if is_small else large_upload_semaphore:
                async for chunk in request.stream():
                    content += chunk
                    if len(content) > MAX_BODY_BYTES:
                        break
    except ClientDisconnect as error:
        raise HTTPException(400, "The body is incomplete.") from error
    except TimeoutError as error:
        content.clear()  # the exception's traceback would keep it until a garbage collection
        message = f"The body did not arrive within {BODY_TIMEOUT_SECONDS:g} seconds. Try again."
        raise HTTPException(408, message, {"Connection": "close"}) from error
    if max(declared_length, len(content)) > MAX_BODY_BYTES:
        raise HTTPException(413, f"The body may have at most {MAX_BODY_BYTES:,} bytes. Send fewer or shorter texts.")
    return bytes(content)


def _parse_request(content: bytes) -> PredictionRequest:
    try:
        return PredictionRequest.model_validate_json(content.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first_error = error.errors(include_input=False)[0]
        location = ".".join(map(str, first_error["loc"]))[:60] or "body"
        raise HTTPException(
            422, f'{location}: {first_error["msg"]}. Send {{"texts": [...]}}, with up to {MAX_TEXT_COUNT} texts.'
        ) from error


def _create_response(predictor: Predictor, prediction_request: PredictionRequest) -> Response:
    start_time = perf_counter()
    predictions = predictor.classify_texts(prediction_request.texts)
    elapsed_ms = 1000 * (perf_counter() - start_time)
    if prediction_request.explain:
        for prediction, text in zip(predictions, prediction_request.texts, strict=True):
            term_weights = predictor.list_top_terms(text, prediction["label"])
            prediction["terms"] = [{"term": term, "weight": weight} for term, weight in term_weights]
            prediction["explanation"] = predictor.explain_text(text)
    return Response(to_json({"predictions": predictions, "milliseconds": elapsed_ms}), media_type="application/json")


def _create_content_security_policy(html: str) -> str:
    """Return a policy that allows only the inline script of `html`, and requests to the same origin."""
    script = re.findall(r"(?s)<script>(.*?)</script>", html)[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; connect-src 'self'; img-src data:"
