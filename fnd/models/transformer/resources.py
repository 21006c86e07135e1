"""Estimates of a transformer's time and memory. The constants are rough figures from the reference machine."""

import numpy as np

from fnd.models.catalog import FULL_TOKEN_COUNT, Encoder
from fnd.models.factory import ResourceEstimate, Workload
from fnd.models.transformer.config import FineTuningConfig

_BYTES_PER_TOKEN = 4.2
_PROCESS_START_SECONDS, _PROCESS_MEMORY_GB = 7.0, 0.6
_MAX_MICRO_BATCH_TOKEN_COUNT = 2_048


def estimate_resources(
    encoder: Encoder, config: FineTuningConfig, has_grid: bool, workload: Workload
) -> ResourceEstimate:
    """Estimate a cell's time and memory from `workload.text_bytes` and the shape of `encoder`."""
    mean_token_count = _estimate_token_counts(workload.text_bytes["train"], config.max_tokens).mean()
    micro_batch_token_count = min(_MAX_MICRO_BATCH_TOKEN_COUNT, config.batch_size * mean_token_count)
    # Weights, gradients and AdamW's state; the best epoch's weights; the best grid point's.
    bytes_per_parameter = 20 + 4 * (config.epochs > 1) + 4 * has_grid
    memory_gb = (
        _PROCESS_MEMORY_GB
        + workload.text_memory_gb
        + bytes_per_parameter * encoder.parameter_millions / 1e3
        + 1.2e-7 * micro_batch_token_count * encoder.layer_count * encoder.hidden_size
    )
    return ResourceEstimate(_estimate_seconds(encoder, config, workload), float(memory_gb))


def _estimate_seconds(encoder: Encoder, config: FineTuningConfig, workload: Workload) -> float:
    train_bytes, valid_bytes, test_bytes = (workload.text_bytes[part] for part in ("train", "valid", "test"))
    speed = workload.speed

    def estimate_forward_seconds(text_bytes: np.ndarray, max_tokens: int = config.max_tokens) -> float:
        token_counts = _estimate_token_counts(text_bytes, max_tokens)
        total_token_counts = _estimate_token_counts(text_bytes, np.inf) if config.windows else token_counts
        flop_count = (
            encoder.layer_count
            * encoder.hidden_size
            * (total_token_counts * (24 * encoder.hidden_size + 8 * token_counts)).sum()
        )
        return float(flop_count / (0.72 * speed.flops) + 2e-7 * speed.python_slowdown * text_bytes.sum())

    epoch_count = config.count_epochs(len(train_bytes))
    step_count = epoch_count * config.count_epoch_steps(len(train_bytes))
    training_seconds = (
        3 * epoch_count * estimate_forward_seconds(train_bytes) + 0.015 * speed.python_slowdown * step_count
    )
    validation_count = 1 + len(config.list_validation_epochs(len(train_bytes)))
    seconds = workload.fit_count * (training_seconds + validation_count * estimate_forward_seconds(valid_bytes))
    seconds += estimate_forward_seconds(test_bytes)
    if workload.fit_count:
        seconds += _PROCESS_START_SECONDS * speed.python_slowdown
    if workload.is_timed:
        latency_text_bytes = np.resize(test_bytes, workload.latency_text_count)
        seconds += 1.3 * sum(
            estimate_forward_seconds(latency_text_bytes, token_limit)
            for token_limit in {config.max_tokens, FULL_TOKEN_COUNT}
        )
        seconds += estimate_forward_seconds(test_bytes[: workload.batch_text_count])
    return seconds


def _estimate_token_counts(text_bytes: np.ndarray, max_tokens: float) -> np.ndarray:
    return np.minimum(2 + text_bytes / _BYTES_PER_TOKEN, max_tokens)
