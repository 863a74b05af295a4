"""Classification by the distance to the surface that each class's nearest rows span."""

import numpy as np
from sklearn.utils import check_random_state

from betasets._base.arrays import Floats, Ints
from betasets.learners.strong import geometry
from betasets.learners.strong.base import compute_log_class_weights
from betasets.learners.strong.geometry import compute_sq_distances, find_neighbours, sample_indices
from betasets.learners.strong.metric import Metric, MetricClassifier

N_NEIGHBOURS = 16
RIDGE = 0.1
LOGIT_SCALE = 8.0
MAX_CLASS_ROWS = 3000
MAX_REGIONS = 24
ROWS_PER_REGION = 50


class LocalHull(MetricClassifier):
    """Score a class by how well an affine combination of its 16 nearest rows fits the new row.

    Parameters
    ----------
    metric : Metric, default=None
        The distance. None scales the columns.
    regional : bool, default=False
        Partition the space by k-means. In each region, whiten the directions between neighbours
        of the same class, pooled over the region's classes.
    random_state : int, default=None
        Seeds the subsampling and k-means.

    Examples
    --------
    >>> LocalHull().fit([[0, 0], [4, 0], [2, 3], [2, 5]], list("aabb")).predict([[2, 1]]).tolist()
    ['a']
    """

    relative_cost = 0.3
    centres_: Floats
    maps_: Floats
    points_: list[Floats]
    log_class_weights_: Floats

    def __init__(
        self, metric: Metric | None = None, regional: bool = False, random_state: int | None = None
    ) -> None:
        self.metric = metric
        self.regional = regional
        self.random_state = random_state

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        rng = check_random_state(self.random_state)
        points = self._fit_metric(X, codes, rng)
        self.log_class_weights_ = compute_log_class_weights(codes, weights)
        by_class = geometry.split_by_class(points, codes)
        self.points_ = [rows[sample_indices(len(rows), MAX_CLASS_ROWS, rng)] for rows in by_class]
        if self.regional:
            self.centres_ = _fit_region_centres(points, rng)
            n_region_rows = np.clip(2 * len(points) // len(self.centres_), 100, 400)
            regions = find_neighbours(self.centres_, points, n_region_rows)
            maps = [self._fit_region_map(points[rows], codes[rows]) for rows in regions]
        else:
            self.centres_, maps = np.zeros((1, points.shape[1])), [np.eye(points.shape[1])]
        scatter = geometry.compute_within_scatter(points, codes)
        self.maps_ = np.array([geometry.normalize_map(linear_map, scatter) for linear_map in maps])

    def _fit_region_map(self, points: Floats, codes: Ints) -> Floats:
        """Whiten the directions from each point to its three nearest neighbours in its class."""
        offsets: list[Floats] = []
        for code in np.unique(codes):
            rows, class_points = points[codes == code], self.points_[code]
            # One of the four neighbours is the point itself, whose offset is zero.
            offsets.extend(class_points[find_neighbours(rows, class_points, 4)] - rows[:, None])
        directions = np.concatenate(offsets)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9
        return geometry.compute_whitening(directions.T @ directions, shrinkage=3)

    def _compute_logits(self, X: Floats) -> Floats:
        points = self.metric_.transform(X)
        regions = find_neighbours(points, self.centres_, 1)[:, 0]
        logits = np.empty((len(points), len(self.points_)))
        for region in np.unique(regions):
            in_region, linear_map = regions == region, self.maps_[region]
            class_points = [rows @ linear_map for rows in self.points_]
            logits[in_region] = compute_hull_logits(points[in_region] @ linear_map, class_points)
        return np.asarray(logits + self.log_class_weights_)


def compute_hull_logits(points: Floats, class_points: list[Floats]) -> Floats:
    """Return (n, K) logits, which are high where a class's rows surround the point.

    The distance to a class is the variance of kriging from its nearest rows, with the variogram
    distance^1.5. With the power 2 it would be the squared distance to their affine hull. The
    within-class variance should be 1.
    """
    variances = np.empty((len(points), len(class_points)))
    for code, rows in enumerate(class_points):
        if len(rows) <= N_NEIGHBOURS:
            to_point = _compute_variogram(compute_sq_distances(points, rows))
            pairwise = _compute_variogram(compute_sq_distances(rows, rows))
        else:
            offsets = rows[find_neighbours(points, rows, N_NEIGHBOURS)] - points[:, None]
            to_point = _compute_variogram(np.vecdot(offsets, offsets))
            pairwise = _compute_variogram(compute_sq_distances(offsets, offsets))
        gram = to_point[:, :, None] + to_point[:, None, :] - pairwise
        gram += RIDGE * np.eye(gram.shape[1])
        variances[:, code] = 1 / np.linalg.solve(gram, np.ones(gram.shape[1])).sum(axis=1)
    return -LOGIT_SCALE * np.log(variances)


def _compute_variogram(sq_distances: Floats) -> Floats:
    return np.asarray(np.sqrt(sq_distances * np.sqrt(sq_distances)))


def _fit_region_centres(points: Floats, rng: np.random.RandomState) -> Floats:
    from sklearn.cluster import KMeans

    unique_points = np.unique(points[sample_indices(len(points), 5000, rng)].round(6), axis=0)
    n_regions = np.clip(len(unique_points) // ROWS_PER_REGION, 1, MAX_REGIONS)
    return np.asarray(KMeans(n_regions, random_state=rng).fit(unique_points).cluster_centers_)
