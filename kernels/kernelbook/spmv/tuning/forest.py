"""The cost model's regression: a forest of extremely randomized trees (Geurts, Ernst and Wehenkel, 2006).

A node draws one random threshold for each feature, and splits by the feature whose threshold best separates
its targets. Nodes are split until each holds one value, and the forest predicts the mean of its trees.
"""

import numpy as np

#: A search fits a forest every few trials, and more trees than this do not improve its order.
TREES = 24


def predict(features: np.ndarray, targets: np.ndarray, queries: np.ndarray, seed: int = 0) -> np.ndarray:
    """Fit a forest to `targets`, and predict the target of each row of `queries`.

    No tree is stored. All of them grow together, one level at a time, and the queries move down with the
    examples. A node that no query has reached is dropped.

    >>> x = np.array([[0.0], [1.0], [2.0]])
    >>> predict(x, np.array([5.0, 7.0, 9.0]), x[::-1])
    array([9., 7., 5.])
    """
    rng, totals = np.random.default_rng(seed), np.zeros(len(queries))
    # Every tree has every example and every query. These are their rows, and the nodes that they are in.
    example_node, example = np.divmod(np.arange(TREES * len(features)), len(features))
    query_node, query = np.divmod(np.arange(TREES * len(queries)), max(len(queries), 1))
    while query.size:
        # Number the nodes that hold a query from 0, and put each one's examples together.
        nodes, query_node = np.unique(query_node, return_inverse=True)
        kept = np.flatnonzero(np.isin(example_node, nodes))
        kept = kept[np.argsort(example_node[kept], kind="stable")]
        example, example_node = example[kept], np.searchsorted(nodes, example_node[kept])
        feature, threshold, mean = _split(features[example], targets[example], example_node, rng)

        in_leaf = np.isnan(threshold[query_node])
        np.add.at(totals, query[in_leaf], mean[query_node[in_leaf]])
        query, query_node = query[~in_leaf], query_node[~in_leaf]
        # The children of node n are 2n and 2n + 1.
        query_node = 2 * query_node + (queries[query, feature[query_node]] > threshold[query_node])
        example_node = 2 * example_node + (features[example, feature[example_node]] > threshold[example_node])
    return totals / TREES


def _split(
    features: np.ndarray, targets: np.ndarray, node: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's feature to split by, its threshold (NaN in a leaf) and its mean target.

    `node` says which node each example is in, and must be sorted.
    """
    sizes = np.bincount(node)
    starts = np.cumsum(sizes) - sizes
    mean = np.add.reduceat(targets, starts) / sizes
    thresholds = rng.uniform(np.minimum.reduceat(features, starts), np.maximum.reduceat(features, starts))
    goes_right = features > thresholds[node]
    right = np.add.reduceat(goes_right, starts, dtype=np.int32)
    left = sizes[:, None] - right
    # A split removes squared error in proportion to this. One that leaves a side empty is no split.
    excess = np.add.reduceat(goes_right * (targets - mean[node])[:, None], starts)
    gain = np.where(left * right > 0, excess**2 / np.maximum(left * right, 1), -1)
    # Among few examples, many features make the same split. One of them is drawn at random.
    is_best = (gain >= 0) & np.isclose(gain, gain.max(axis=1, keepdims=True), atol=0)
    feature = np.argmax(is_best * rng.random(gain.shape), axis=1)
    differ = np.minimum.reduceat(targets, starts) < np.maximum.reduceat(targets, starts)
    threshold = np.where(differ & is_best.any(axis=1), thresholds[np.arange(sizes.size), feature], np.nan)
    return feature, threshold, mean
