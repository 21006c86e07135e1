"""A similarity join: the connected components of the sets whose Jaccard similarity reaches a threshold."""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

JACCARD_THRESHOLD = 0.6
MAX_POSTING_LENGTH = 100

_ELEMENTS_PER_REQUIRED_MATCH = 40
_SAMPLED_POSTING_COUNT = 8
_BLOCK_ENTRY_COUNT = 4_000_000  # bounds the memory of one step
_TOLERANCE = 1e-9

IndexPairs = tuple[np.ndarray, np.ndarray]


def group_similar_sets(sets: sparse.csr_array, sizes: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Merge the groups of sets whose Jaccard similarity is at least `JACCARD_THRESHOLD`.

    Candidates come from the prefix filter of Bayardo, Ma and Srikant (2007), in the longer form of Wang, Li and Feng
    (2012), and each is verified. The filter has no false negatives, but is quadratic in the length of a posting list. So
    a list of over `MAX_POSTING_LENGTH` sets only contributes a sample of its pairs, which connects a large cluster.

    Args:
        sets: A row per set and a column per element, rarest first.
        sizes: Each set's size, including elements that no other set has and that have no column.
        groups: Each set's initial group, an index below the number of sets.

    Returns:
        Each set's group.
    """
    required_match_counts = 1 + sizes // _ELEMENTS_PER_REQUIRED_MATCH
    prefix_lengths = (
        np.diff(sets.indptr) - np.ceil(JACCARD_THRESHOLD * sizes - _TOLERANCE).astype(int) + required_match_counts
    )
    prefixes = _keep_first_entries(sets, prefix_lengths)
    is_long_posting_list = np.bincount(prefixes.indices, minlength=sets.shape[1]) > MAX_POSTING_LENGTH
    long_postings, short_postings = (
        prefixes[:, np.flatnonzero(is_long_posting_list)],
        prefixes[:, np.flatnonzero(~is_long_posting_list)],
    )
    # Matches in the long lists are not counted, so a set that is in any needs fewer of the others.
    reduced_match_counts = np.clip(np.diff(short_postings.indptr) // 4, 1, required_match_counts)
    required_match_counts = np.where(np.diff(long_postings.indptr) > 0, reduced_match_counts, required_match_counts)
    for left_indices, right_indices in chain(
        [_sample_candidates(long_postings)], _list_candidates(short_postings, required_match_counts)
    ):
        min_sizes, max_sizes = (
            np.minimum(sizes[left_indices], sizes[right_indices]),
            np.maximum(sizes[left_indices], sizes[right_indices]),
        )
        passes_filters = (min_sizes >= JACCARD_THRESHOLD * max_sizes - _TOLERANCE) & (
            groups[left_indices] != groups[right_indices]
        )
        left_indices, right_indices = left_indices[passes_filters], right_indices[passes_filters]
        for block in _split_into_blocks(sizes[left_indices] + sizes[right_indices]):
            groups = _merge_similar_groups(groups, sets, sizes, left_indices[block], right_indices[block])
    return groups


def _keep_first_entries(matrix: sparse.csr_array, max_lengths: np.ndarray | int) -> sparse.csr_array:
    row_lengths = np.diff(matrix.indptr)
    lengths = np.clip(max_lengths, 0, row_lengths)
    entry_mask = np.repeat(
        np.tile([True, False], len(row_lengths)), np.column_stack([lengths, row_lengths - lengths]).ravel()
    )
    pointers = np.concatenate(([0], np.cumsum(lengths))).astype(matrix.indptr.dtype)
    return sparse.csr_array((np.ones(pointers[-1], np.int32), matrix.indices[entry_mask], pointers), matrix.shape)


def _list_candidates(prefixes: sparse.csr_array, required_match_counts: np.ndarray) -> Iterator[IndexPairs]:
    """Yield, in blocks, every pair of rows whose prefixes share enough elements."""
    postings = prefixes.T.tocsr()
    for block in _split_into_blocks(prefixes @ np.diff(postings.indptr).astype(np.int64)):
        matches = (prefixes[block] @ postings).tocoo()
        left_indices, right_indices = matches.row + block.start, matches.col
        is_candidate = (left_indices < right_indices) & (
            matches.data >= np.minimum(required_match_counts[left_indices], required_match_counts[right_indices])
        )
        yield left_indices[is_candidate], right_indices[is_candidate]


def _sample_candidates(prefixes: sparse.csr_array) -> IndexPairs:
    """Pair each row with its neighbours in a seeded shuffle of its first `_SAMPLED_POSTING_COUNT` posting lists."""
    entries = _keep_first_entries(prefixes, _SAMPLED_POSTING_COUNT).tocoo()
    order = np.lexsort((np.random.default_rng(0).permutation(entries.nnz), entries.col))
    row_indices, column_indices = entries.row[order], entries.col[order]
    is_same_list = column_indices[1:] == column_indices[:-1]
    return row_indices[:-1][is_same_list], row_indices[1:][is_same_list]


def _merge_similar_groups(
    groups: np.ndarray, sets: sparse.csr_array, sizes: np.ndarray, left_indices: np.ndarray, right_indices: np.ndarray
) -> np.ndarray:
    is_unmerged = groups[left_indices] != groups[right_indices]
    left_indices, right_indices = left_indices[is_unmerged], right_indices[is_unmerged]
    if not len(left_indices):
        return groups
    intersection_sizes = np.diff(sets[left_indices].multiply(sets[right_indices]).indptr)
    is_similar = (
        intersection_sizes
        >= JACCARD_THRESHOLD * (sizes[left_indices] + sizes[right_indices] - intersection_sizes) - _TOLERANCE
    )
    if not is_similar.any():
        return groups
    edges = (groups[left_indices[is_similar]], groups[right_indices[is_similar]])
    graph = sparse.coo_array((np.ones(is_similar.sum()), edges), (len(groups), len(groups)))
    return np.asarray(connected_components(graph, directed=False)[1][groups])


def _split_into_blocks(costs: np.ndarray) -> list[slice]:
    boundaries = np.flatnonzero(np.diff(np.cumsum(costs) // _BLOCK_ENTRY_COUNT)) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *boundaries, len(costs)])]
