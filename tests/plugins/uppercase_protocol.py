"""A split protocol: the rows of `fair`, with the test texts in upper case."""

from dataclasses import replace

import polars as pl

from fnd.extensions import ProtocolInfo, SplitProtocol


class UppercaseProtocol(SplitProtocol):
    info = ProtocolInfo(
        "uppercase", "the rows of fair, tested in upper case", baseline="fair", modification="test texts in upper case"
    )

    def create_splits(self, context):
        split = context.splitter.create_default_split(self.name)
        return [replace(split, test=split.test.with_columns(pl.col("text").str.to_uppercase()))]
