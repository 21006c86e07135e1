"""Low-dimensional projections of a sample of texts, for figures. No model uses them."""

from collections.abc import Sequence

import numpy as np

from fnd.features.config import Cleaning, Features
from fnd.features.ngrams import NgramVectorizer

MAX_PROJECTED_ROW_COUNT = 200  # of the train rows, and of the test rows


def compute_projections(texts: Sequence[str]) -> dict[str, np.ndarray]:
    """Project `texts` with PCA of TF-IDF, and with t-SNE of word counts in 2D and 3D.

    Returns:
        A coordinate for each text under the keys `pca_1`, `pca_2`, `tsne_1`, `tsne_2` and `tsne3_1` to `tsne3_3`.
    """
    from sklearn.decomposition import KernelPCA
    from sklearn.manifold import TSNE
    from sklearn.metrics.pairwise import cosine_distances

    cleaning = Cleaning(tokens="words-and-marks", stop_words=("nltk",), min_length=1)
    padded_texts = [f"{text} ." for text in texts]  # so that every text has a token
    counts, tfidf = (
        NgramVectorizer(Features(kind=kind, cleaning=cleaning, ngrams=(1, 1))).fit_transform(padded_texts)
        for kind in ("counts", "tfidf")
    )
    embeddings = {"pca": KernelPCA(2, eigen_solver="dense").fit_transform(tfidf)}  # a linear kernel gives PCA
    for name, dimension_count in (("tsne", 2), ("tsne3", 3)):
        tsne = TSNE(
            dimension_count,
            perplexity=min(30, (len(texts) - 1) / 3),
            metric="precomputed",
            init="random",
            learning_rate=20,
            max_iter=500,
            random_state=0,
        )
        embeddings[name] = tsne.fit_transform(cosine_distances(counts))
    return {
        f"{name}_{axis}": values for name, embedding in embeddings.items() for axis, values in enumerate(embedding.T, 1)
    }
