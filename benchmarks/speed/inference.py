"""BERT-base from raw text to label, against `pipeline` and against ONNX Runtime and OpenVINO on the stock export.

Each side imports its own libraries, so that a runtime's process does not spend seconds on importing torch's models.
"""

import statistics
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import THREAD_COUNT, Timing, call_in_worker, format_rows, load_fair_split, require_agreement, time_call

from fnd.data.splits.split import Split
from fnd.runner.process import Worker

_TRAIN_ROW_COUNT, _CPU_TEST_ROW_COUNT = 240, 96
_WARM_UP_TEXT_COUNT, _SINGLE_TEXT_COUNT = 5, 60
_CPU_PEER_BATCH_SIZE, _GPU_PEER_BATCH_SIZE = 8, 128
_CPU_PEER_TOKEN_COUNT, _CPU_PEER_CHARACTER_COUNT = 512, 2_048  # of a padded batch
_CPU_ROUND_COUNT = 12
_IDLE_SECONDS = 0.05  # for the threads of the previous side to stop spinning
_INT8_SIDE = "fnd, int8"
_STOCK_INT8_PEER, _UNQUANTIZED_PEER = "ONNX Runtime, int8", "fnd, unquantised"
# The largest root-mean-square difference of two sides' probabilities, as a fraction of their standard deviation over the
# texts. Constant or reordered output gives at least 1. The stock int8 model has one scale for a whole batch.
_TOLERANCES_BY_PRECISION = {"fp32": 0.001, "bf16": 0.1, "fp16": 0.1, "int8": 0.25}
_STOCK_INT8_TOLERANCE = 0.75

type PredictFunction = Callable[[list[str]], np.ndarray]  # returns each text's probability of being fake


class Side(NamedTuple):
    """One implementation, loaded and ready to predict."""

    predict: PredictFunction
    precision: str
    backend: str


class Output(NamedTuple):
    """One side's probability of being fake for each text, and what computed it."""

    probabilities: np.ndarray
    precision: str
    backend: str


class _SideRunner:
    """Holds a side in its worker process."""

    def load_side(self, load: Callable[[], Side], warm_up_texts: list[str]) -> tuple[str, str]:
        self._side = load()
        self.time_batches([[text] for text in warm_up_texts])
        return self._side.precision, self._side.backend

    def time_batches(self, batches: list[list[str]]) -> list[tuple[float, np.ndarray]]:
        return [time_call(partial(self._side.predict, batch)) for batch in batches]


def run_inference_races(device: str, model_directory: Path, repeat_count: int) -> Iterator[list[str]]:
    """Yield the table rows of fnd's default back end and, on a CPU, of its int8 one.

    ONNX Runtime has no bf16 on x86, so it runs in fp32 on every CPU.
    """
    texts, labels = _prepare_model(device, model_directory)
    loaders = {
        _UNQUANTIZED_PEER: partial(_load_fnd, model_directory, device),
        "pipeline": partial(_load_pipeline, model_directory, device),
    }
    runtime_loaders = {
        "ONNX Runtime, fp32": partial(_load_onnxruntime, model_directory, "fp32"),
        "OpenVINO": partial(_load_openvino, model_directory),
    }
    if device == "cpu":
        loaders |= runtime_loaders | {
            _STOCK_INT8_PEER: partial(_load_onnxruntime, model_directory, "int8"),
            _INT8_SIDE: partial(_load_fnd, model_directory, device, uses_int8=True),
        }
    timings = _time_sides(loaders, texts, _CPU_ROUND_COUNT if device == "cpu" else 1, repeat_count)

    def format_race(
        side: str, label: str, targets: dict[str, tuple[float | None, float | None]]
    ) -> Iterator[list[str]]:
        """`targets` has each peer's target speedups for one post and for a batch."""
        workloads = (f"BERT-base on {label}, one post", f"BERT-base on {label}, a post in a batch")
        named_timings = {
            name: [Timing(dict(zip(workloads, seconds, strict=True)), output) for seconds, output in timings[name]]
            for name in (side, *targets)
        }
        speedups = {
            (workload, peer): speedup
            for peer, peer_targets in targets.items()
            for workload, speedup in zip(workloads, peer_targets, strict=True)
            if speedup
        }
        return format_rows(named_timings.pop(side), named_timings, partial(_check_agreement, labels), speedups)

    if device == "cpu":
        yield from format_race(
            _UNQUANTIZED_PEER, "cpu", {"pipeline": (None, None)} | dict.fromkeys(runtime_loaders, (1, 1))
        )
        yield from format_race(
            _INT8_SIDE, "cpu in int8", {_UNQUANTIZED_PEER: (1.5, 1.5), _STOCK_INT8_PEER: (None, None)}
        )
    else:
        yield from format_race(_UNQUANTIZED_PEER, device, {"pipeline": (5, None)})


def _time_sides(
    loaders: Mapping[str, Callable[[], Side]], texts: list[str], round_count: int, repeat_count: int
) -> dict[str, list[tuple[tuple[float, float], Output]]]:
    """Return each side's median latency, time per text in a batch and output, for each repeat.

    A shared host's speed drifts by more than the sides differ. So all stay loaded, each in its own process, and take
    turns in rounds. A round's batch has texts of similar length, as a part of one large sorted batch would.
    """
    sorted_indices = np.argsort(list(map(len, texts)))
    batches = [[texts[index] for index in indices] for indices in np.array_split(sorted_indices, round_count)]
    timings = {name: [] for name in loaders}
    with ExitStack() as stack:
        workers = {name: stack.enter_context(Worker(THREAD_COUNT, retain_freed_memory=True)) for name in loaders}
        descriptions = {
            name: worker.call_method(_SideRunner, _SideRunner.load_side, loaders[name], texts[-_WARM_UP_TEXT_COUNT:])
            for name, worker in workers.items()
        }

        def time_rounds(rounds: Iterable[list[list[str]]]) -> dict[str, list[tuple[float, np.ndarray]]]:
            results = {name: [] for name in workers}
            for round_batches in rounds:
                for name, worker in workers.items():
                    time.sleep(_IDLE_SECONDS)
                    results[name] += worker.call_method(_SideRunner, _SideRunner.time_batches, round_batches)
            return results

        for _ in range(repeat_count):
            single_results = time_rounds(
                [[text] for text in texts[index:_SINGLE_TEXT_COUNT:round_count]] for index in range(round_count)
            )
            for name, batch_results in time_rounds([batch] for batch in batches).items():
                durations, probabilities = zip(*batch_results, strict=True)
                latency_seconds = statistics.median(seconds for seconds, _ in single_results[name])
                output = Output(np.concatenate(probabilities)[np.argsort(sorted_indices)], *descriptions[name])
                timings[name].append(((latency_seconds, sum(durations) / len(texts)), output))
    return timings


def _prepare_model(device: str, model_directory: Path) -> tuple[list[str], np.ndarray]:
    """Create the model's files, and return the test texts and their labels."""
    split = load_fair_split("constraint").limit_rows(_TRAIN_ROW_COUNT, _CPU_TEST_ROW_COUNT if device == "cpu" else None)
    call_in_worker(partial(_fine_tune_model, model_directory, split, device), retains_freed_memory=True)
    if device == "cpu":
        call_in_worker(partial(_export_model, model_directory))
        call_in_worker(partial(_quantize_export, model_directory))
    return split.test["text"].to_list(), split.test["label"].to_numpy()


def _fine_tune_model(model_directory: Path, split: Split, device: str) -> None:
    """Fine-tune the pretrained weights for one epoch, so that predictions depend on the text."""
    from bert import create_bert_model

    from fnd.models.base import FitContext
    from fnd.models.transformer.config import FineTuningConfig
    from fnd.runner.tasks import create_examples

    model = create_bert_model(FineTuningConfig(epochs=1), device)
    model.fit(create_examples(split.train), create_examples(split.valid), FitContext())
    model.save(model_directory)


def _export_model(model_directory: Path) -> None:
    import torch
    import transformers

    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    module = transformers.AutoModelForSequenceClassification.from_pretrained(
        model_directory, attn_implementation="eager"
    )
    input_names = ["input_ids", "attention_mask"]
    torch.onnx.export(
        module,
        (torch.tensor([[101, 102, 0], [101, 2000, 102]]), torch.tensor([[1, 1, 0], [1, 1, 1]])),
        str(model_directory / "fp32.onnx"),
        input_names=input_names,
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in input_names},
        dynamo=False,
    )


def _quantize_export(model_directory: Path) -> None:
    """Without `reduce_range`, the products saturate on a CPU that lacks VNNI."""
    from fnd.models.transformer.runtimes import import_onnxruntime

    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    paths = (model_directory / "fp32.onnx", model_directory / "int8.onnx")
    quantize_dynamic(*paths, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


def _predict_by_length[T: Sequence](
    predict_batch: Callable[[list[T]], np.ndarray], max_count: int, max_padded_length: float, inputs: list[T]
) -> np.ndarray:
    """Batch up to `max_count` inputs of similar length, within `max_padded_length` in all, to minimise padding."""
    sorted_indices, batches = np.argsort(list(map(len, inputs))), []
    for item in (inputs[index] for index in sorted_indices):
        if not batches or len(batches[-1]) == max_count or (len(batches[-1]) + 1) * len(item) > max_padded_length:
            batches.append([])
        batches[-1].append(item)
    return np.concatenate(list(map(predict_batch, batches)))[np.argsort(sorted_indices)]


def _load_fnd(model_directory: Path, device: str, uses_int8: bool = False) -> Side:
    from fnd.models.factory import ModelContext
    from fnd.models.transformer.backends import BACKENDS
    from fnd.models.transformer.config import FineTuningConfig
    from fnd.models.transformer.model import TransformerModel

    config = FineTuningConfig(int8=uses_int8)
    model = TransformerModel.load(model_directory, config, ModelContext(device=device), BACKENDS[config.backend_name])
    variant = next(model.list_inference_variants())  # what `fnd bench` times
    return Side(lambda batch: variant.predict_labels(batch).scores[:, 1], variant.precision, variant.backend)


def _load_pipeline(model_directory: Path, device: str) -> Side:
    import torch
    import transformers

    from fnd.models.transformer.devices import PRECISION_NAMES_BY_DTYPE, select_dtype

    torch.backends.cuda.enable_cudnn_sdp(False)  # as in fnd, because sequence lengths vary
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    dtype = select_dtype(torch.device(device))
    pipeline = transformers.pipeline("text-classification", str(model_directory), device=device, dtype=dtype)

    def predict_batch(batch: list[str]) -> np.ndarray:
        outputs = pipeline(batch, batch_size=len(batch), truncation=True)
        return np.array([output["score"] if output["label"] == "fake" else 1 - output["score"] for output in outputs])

    limits = (_CPU_PEER_BATCH_SIZE, _CPU_PEER_CHARACTER_COUNT) if device == "cpu" else (_GPU_PEER_BATCH_SIZE, np.inf)
    return Side(partial(_predict_by_length, predict_batch, *limits), PRECISION_NAMES_BY_DTYPE[dtype], "transformers")


def _create_runtime_predictor(
    model_directory: Path, compute_logits: Callable[[dict[str, np.ndarray]], np.ndarray]
) -> PredictFunction:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(model_directory / "tokenizer.json"))
    tokenizer.enable_truncation(512)

    def predict_batch(batch: list[list[int]]) -> np.ndarray:
        width = max(map(len, batch))
        token_ids = np.array([token_ids + [0] * (width - len(token_ids)) for token_ids in batch])
        logits = compute_logits({"input_ids": token_ids, "attention_mask": (token_ids != 0).astype(np.int64)})
        return 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))

    predict = partial(_predict_by_length, predict_batch, _CPU_PEER_BATCH_SIZE, _CPU_PEER_TOKEN_COUNT)
    return lambda texts: predict([encoding.ids for encoding in tokenizer.encode_batch_fast(texts)])


def _load_onnxruntime(model_directory: Path, precision: str) -> Side:
    from fnd.models.transformer.runtimes import import_onnxruntime

    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREAD_COUNT
    session = onnxruntime.InferenceSession(model_directory / f"{precision}.onnx", options, ["CPUExecutionProvider"])
    predict = _create_runtime_predictor(model_directory, lambda inputs: session.run(None, inputs)[0])
    return Side(predict, precision, "onnxruntime")


def _load_openvino(model_directory: Path) -> Side:
    from fnd.models.transformer.backends import get_cpu_precision
    from fnd.models.transformer.runtimes import OPENVINO_TYPES_BY_PRECISION, import_openvino

    precision = get_cpu_precision()
    settings = {
        "INFERENCE_PRECISION_HINT": OPENVINO_TYPES_BY_PRECISION[precision],
        "INFERENCE_NUM_THREADS": THREAD_COUNT,
    }
    model = import_openvino().Core().compile_model(model_directory / "fp32.onnx", "CPU", settings)
    predict = _create_runtime_predictor(model_directory, lambda inputs: model(inputs)[0])
    return Side(predict, precision, "openvino")


def _check_agreement(true_labels: np.ndarray, actual: Output, expected: Output, peer: str) -> str:
    relative_error = (
        np.sqrt(np.mean((actual.probabilities - expected.probabilities) ** 2)) / expected.probabilities.std()
    )
    tolerance = max(_TOLERANCES_BY_PRECISION[output.precision] for output in (actual, expected))
    actual_labels, expected_labels = actual.probabilities > 0.5, expected.probabilities > 0.5
    return require_agreement(
        relative_error < (_STOCK_INT8_TOLERANCE if peer == _STOCK_INT8_PEER else tolerance),
        f"fnd in {actual.precision} ({actual.backend}); probabilities differ by {relative_error:.2%} of their SD; "
        f"{np.mean(actual_labels == expected_labels):.1%} of labels; "
        f"accuracy {np.mean(actual_labels == true_labels):.1%} and {np.mean(expected_labels == true_labels):.1%}",
    )
