"""A linear model behind `fnd serve`, against a scikit-learn pipeline behind the same routes and server.

As a script, this is the peer's server. Usage: python serving.py MODEL_DIRECTORY PIPELINE_PICKLE
"""

import asyncio
import json
import pickle
import re
import subprocess
import sys
from functools import partial
from itertools import cycle
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace

import aiohttp
import numpy as np
import uvloop
from classical import fit_peer_pipeline
from harness import Comparison, Timing, load_fair_split, require_agreement

import fnd
from fnd.serve.app import build_app
from fnd.serve.server import run_server

CLIENT_COUNT = 32
DURATION_SECONDS = 30
_WORKLOAD = f"a request for one article, {CLIENT_COUNT} clients for {DURATION_SECONDS} s"


async def _run_load_test(base_url: str, texts: list[str]) -> Timing:
    """Return the seconds per request, and the label of each text by its index. An HTTP error stops the benchmark."""
    bodies = cycle(enumerate(json.dumps({"texts": [text]}).encode() for text in texts))
    labels, request_count = {}, 0

    async def send_requests(session: aiohttp.ClientSession) -> None:
        nonlocal request_count
        while perf_counter() - start_time < DURATION_SECONDS:
            index, body = next(bodies)
            async with session.post(f"{base_url}api/predict", data=body, raise_for_status=True) as response:
                labels[index] = json.loads(await response.read())["predictions"][0]["label"]
            request_count += 1

    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        start_time = perf_counter()
        await asyncio.gather(*(send_requests(session) for _ in range(CLIENT_COUNT)))
        return Timing({_WORKLOAD: (perf_counter() - start_time) / request_count}, labels)


def _time_server(python_arguments: list[str | Path], texts: list[str]) -> Timing:
    with subprocess.Popen([sys.executable, *python_arguments], stderr=subprocess.PIPE, text=True) as server:
        try:
            base_url = next(match[0] for line in server.stderr if (match := re.search(r"http://\S+", line)))
            return uvloop.run(_run_load_test(base_url, texts))
        finally:
            server.terminate()


def _check_label_agreement(actual: dict[int, str], expected: dict[int, str], peer: str) -> str:
    agreement = np.mean([actual[index] == expected[index] for index in actual.keys() & expected.keys()])
    return require_agreement(agreement >= 0.999, f"no errors; {agreement:.2%} of labels")


def create_serving_comparison(work_directory: Path) -> Comparison:
    """Compare two servers of TF-IDF and `LinearSVC`, both fitted to ISOT's train rows."""
    split, peer = load_fair_split("isot"), "scikit-learn pipeline"
    model_directory, pipeline_path = work_directory / "served", work_directory / "peer.pickle"
    fnd.train("isot", model_directory, models="tfidf+linear-svc")
    pipeline_path.write_bytes(pickle.dumps(fit_peer_pipeline(split)))
    texts = split.test["text"].to_list()
    return Comparison(
        partial(_time_server, ["-m", "fnd", "serve", model_directory, "--port", "0"], texts),
        {peer: partial(_time_server, [__file__, model_directory, pipeline_path], texts)},
        _check_label_agreement,
        {(_WORKLOAD, peer): 2},
    )


def serve_peer(model_directory: Path, pipeline_path: Path) -> None:
    """Serve the pickled pipeline on a free port, with the card of fnd's saved model."""
    pipeline, predictor = pickle.loads(pipeline_path.read_bytes()), fnd.load_model(model_directory)

    def classify_texts(texts: list[str]) -> list[dict[str, object]]:
        probabilities = (1 / (1 + np.exp(-pipeline.decision_function(texts)))).tolist()
        return [{"label": "fake" if p_fake > 0.5 else "real", "p_fake": p_fake} for p_fake in probabilities]

    peer_predictor = SimpleNamespace(**vars(predictor), card=predictor.card, classify_texts=classify_texts)
    run_server(build_app(peer_predictor), "127.0.0.1", 0)


if __name__ == "__main__":
    serve_peer(Path(sys.argv[1]), Path(sys.argv[2]))
