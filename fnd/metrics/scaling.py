"""Platt scaling (Platt 1999), for any number of classes, and for scores that come from several models."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

_MIN_SCALED_SLOPE = 1e-3  # positive, so that probabilities keep the order of the scores
_MIN_SCORE_DEVIATION = 1e-9  # a smaller one is the rounding error of constant scores


def fit_platt_scaling(
    logits: np.ndarray, labels: np.ndarray, is_from_model: np.ndarray, has_intercepts: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the softmax of `slope * logits + intercepts` to `labels`, with a positive slope for each model.

    Args:
        logits: Margins or log probabilities in the shape (rows, classes), with a mean of 0 in each row.
        labels: The true label of each row.
        is_from_model: Which model gave each row, as a one-hot array in the shape (rows, models).
        has_intercepts: If False, the intercepts are 0, so the class with the highest logit is the most probable.

    Returns:
        A slope for each model, and an intercept for each class.
    """
    class_count, model_count = logits.shape[1], is_from_model.shape[1]
    # Platt's smoothed targets keep the parameters finite without errors, and if a class has no row.
    error_rates = 1 / (np.bincount(labels)[labels, np.newaxis] + 2)
    targets = np.where(np.eye(class_count)[labels], 1 - error_rates, error_rates / (class_count - 1))
    scales = np.sqrt((logits**2).mean(axis=1) @ is_from_model / np.maximum(is_from_model.sum(axis=0), 1))
    scales[scales <= _MIN_SCORE_DEVIATION] = 1
    scaled_logits = logits / (is_from_model @ scales)[:, np.newaxis]

    def compute_loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        row_slopes, intercepts = is_from_model @ parameters[:model_count], parameters[model_count:]
        log_probabilities = log_softmax(row_slopes[:, np.newaxis] * scaled_logits + intercepts, axis=1)
        residuals = np.exp(log_probabilities) - targets
        slope_gradients = (residuals * scaled_logits).sum(axis=1) @ is_from_model
        return -np.sum(targets * log_probabilities), np.append(slope_gradients, residuals.sum(axis=0))

    initial_intercepts = np.log(targets.mean(axis=0)) if has_intercepts else np.zeros(class_count)
    intercept_bounds = (None, None) if has_intercepts else (0, 0)
    parameters = minimize(
        compute_loss_and_gradient,
        np.append(np.full(model_count, _MIN_SCALED_SLOPE), initial_intercepts),
        method="L-BFGS-B",
        jac=True,
        bounds=[*[(_MIN_SCALED_SLOPE, None)] * model_count, *[intercept_bounds] * class_count],
    ).x
    return parameters[:model_count] / scales, parameters[model_count:]
