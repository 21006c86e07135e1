"""A metric: the fraction of real texts that are predicted real."""

import numpy as np

from fnd.extensions import Influence, Metric


class Specificity(Metric):
    name, title = "specificity", "Specificity"

    def compute_influence(self, metric_input):
        real_label = metric_input.label_schema.get_label("real")
        is_real = np.broadcast_to(metric_input.labels == real_label, metric_input.predicted.shape)
        return Influence.from_ratio(is_real & (metric_input.predicted == real_label), is_real)
