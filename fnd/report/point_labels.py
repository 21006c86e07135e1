"""Labels the points of a scatter plot, at positions where the labels overlap least."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

# Lengths are in typographic points.
_FONT_SIZE = 6
_CHARACTER_WIDTH = 0.6 * _FONT_SIZE
_HALF_HEIGHT = 0.7 * _FONT_SIZE
_MARKER_RADIUS = 3
_EDGE_PADDING = 4  # at the left and right of the axes, since the widths of labels are estimated
_DISTANCES = np.array([7, 11, 16, 22, 29, 37, 47, 60])
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
# The penalty of a square point of overlap, relative to that of a point of distance.
_LABEL_OVERLAP_WEIGHT, _MARKER_OVERLAP_WEIGHT, _BACKGROUND_OVERLAP_WEIGHT = 20, 6, 1
_LEADER_CROSSING_PENALTY = 25


@dataclass(frozen=True)
class PointLabel:
    """`text` names the data coordinates `point`."""

    text: str
    point: tuple[float, float]
    colour: str = "black"


def add_point_labels(
    axes: Axes, labels: Sequence[PointLabel], other_points: Sequence[tuple[float, float]], line: Line2D
) -> None:
    """Annotate `axes`, whose position and limits must be final. Earlier `labels` get the nearer positions.

    Text sizes are estimated, which saves drawing the figure once more. `other_points`, and `line`, whose
    segments are horizontal or vertical, are avoided where that is cheap.
    """
    scale = 72 / axes.figure.dpi

    def convert_points(points: Sequence[tuple[float, float]]) -> np.ndarray:
        return np.asarray(axes.transData.transform(np.reshape(points, (-1, 2))) * scale)

    anchors = convert_points([label.point for label in labels])
    marker_boxes = _create_boxes(anchors, _MARKER_RADIUS)
    background_boxes = _create_boxes(convert_points(other_points), _MARKER_RADIUS / 2)
    vertices = convert_points(np.asarray(line.get_path().vertices).tolist())
    line_boxes = np.hstack([np.minimum(vertices[:-1], vertices[1:]) - 1, np.maximum(vertices[:-1], vertices[1:]) + 1])
    background_boxes = np.vstack([background_boxes, line_boxes])
    axes_box = np.array([axes.bbox.extents]) * scale + _EDGE_PADDING * np.array([1, 0, -1, 0])
    directions = np.tile(np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (len(_DISTANCES), 1))
    distances = np.repeat(_DISTANCES, len(_ANGLES))
    label_boxes, leader_boxes = np.empty((0, 4)), np.empty((0, 4))
    for label, anchor in zip(labels, anchors, strict=True):
        half_size = np.array([_CHARACTER_WIDTH * len(label.text) / 2, _HALF_HEIGHT])
        leader_ends = anchor + directions * distances[:, None]
        alignments = np.sign(directions.round(6))
        boxes = _create_boxes(leader_ends + alignments * half_size, half_size)
        # Each candidate's leader line, sampled as small boxes, in the shape (samples, candidates, 4).
        leaders = np.array([_create_boxes(anchor + t * (leader_ends - anchor), 0.5) for t in np.linspace(0.2, 0.9, 8)])
        outside_areas = 4 * half_size.prod() - _sum_overlaps(boxes, axes_box)
        penalties = (
            distances
            + _LABEL_OVERLAP_WEIGHT * (_sum_overlaps(boxes, label_boxes) + outside_areas)
            + _MARKER_OVERLAP_WEIGHT * _sum_overlaps(boxes, marker_boxes)
            + _BACKGROUND_OVERLAP_WEIGHT * _sum_overlaps(boxes, background_boxes)
            + _LEADER_CROSSING_PENALTY * _sum_overlaps(boxes, leader_boxes)
            + _LEADER_CROSSING_PENALTY * sum(_sum_overlaps(samples, label_boxes) for samples in leaders)
            + sum(_sum_overlaps(samples, marker_boxes) for samples in leaders[3:])
        )
        index = int(penalties.argmin())
        label_boxes = np.vstack([label_boxes, boxes[index]])
        leader_boxes = np.vstack([leader_boxes, leaders[:, index]])
        leader_end = axes.transData.inverted().transform(leader_ends[index] / scale)
        axes.plot(*zip(label.point, leader_end, strict=True), color=label.colour, linewidth=0.35)
        axes.text(
            leader_end[0],
            leader_end[1],
            label.text,
            color=label.colour,
            size=_FONT_SIZE,
            ha=("right", "center", "left")[int(alignments[index, 0]) + 1],
            va=("top", "center", "bottom")[int(alignments[index, 1]) + 1],
        )


def _create_boxes(centres: np.ndarray, half_size: np.ndarray | float) -> np.ndarray:
    """Return a row of (left, bottom, right, top) for each of `centres`."""
    return np.hstack([centres - half_size, centres + half_size])


def _sum_overlaps(boxes: np.ndarray, obstacles: np.ndarray) -> np.ndarray:
    """Return the area that each of `boxes` shares with `obstacles`."""
    sizes = np.minimum(boxes[:, None, 2:], obstacles[:, 2:]) - np.maximum(boxes[:, None, :2], obstacles[:, :2])
    return np.asarray(sizes.clip(min=0).prod(axis=2).sum(axis=1))
