"""The classes of a corpus."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelSchema:
    """Class names in the order of their integer labels. Of two classes, the second is the positive one."""

    names: tuple[str, ...]

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return len(self.names)

    @property
    def is_binary(self) -> bool:
        """Whether there are exactly two classes."""
        return self.class_count == 2

    @property
    def positive_labels(self) -> tuple[int, ...]:
        """The labels that precision, recall, F1 and ROC-AUC average over: the positive class, or all of several."""
        return (1,) if self.is_binary else tuple(range(self.class_count))

    @property
    def probability_columns(self) -> list[str]:
        """The name of the probability of each of `positive_labels` in a table of predictions, such as `p_fake`."""
        return [f"p_{self.names[label]}" for label in self.positive_labels]

    def get_label(self, name: str) -> int:
        """Return the integer label of the class `name`. Raises `ValueError` if there is no such class."""
        return self.names.index(name)


FAKE_NEWS_LABELS = LabelSchema(("real", "fake"))
