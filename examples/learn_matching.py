"""Learn to find a shape's landmarks in an unordered set of points, through an assignment factor.

Each point is a node, and its label is a landmark (Cho, Alahari and Ponce 2013). The shape is turned at random
and its points look much alike, so most of the evidence is in the distances between them.
"""

import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment

import dualmrf as dm

COUNT = 7
EDGES = np.array(list(itertools.combinations(range(COUNT), 2)))

rng = np.random.default_rng(0)
shape, looks = rng.random((COUNT, 2)), rng.normal(size=(COUNT, 4))
one_to_one = dm.CustomFactor(
    minimize=lambda unary: linear_sum_assignment(unary)[1],
    cost=lambda labels: 0 if len(set(labels)) == len(labels) else np.inf,
)


def random_view():
    """The features of the landmarks in a random order, and that order."""
    order, angle = rng.permutation(COUNT), rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    points = shape[order] @ rotation + rng.normal(0, 0.02, (COUNT, 2))
    lengths = np.linalg.norm(points[EDGES[:, 0]] - points[EDGES[:, 1]], axis=1)
    bins = np.exp(-(((lengths[:, None] - np.linspace(0, 1.2, 8)) / 0.15) ** 2))
    return dm.GraphFeatures(looks[order] + rng.normal(size=(COUNT, 4)), EDGES, bins), order


def matched(X):
    return [dm.WithFactors(x, [(range(COUNT), one_to_one)]) for x in X]


X, y = zip(*(random_view() for _ in range(10)), strict=True)
X_test, y_test = zip(*(random_view() for _ in range(30)), strict=True)

crf = dm.CRF(l2=10, loss="hinge", symmetric=True, tol=0.05).fit(matched(X), y)
print(f"{crf.status_}: objective {crf.objective_:.2f}, gap {crf.duality_gap_:.2f}")
print(f"landmarks found in new views: {crf.score(matched(X_test), y_test):.0%}")

by_looks = dm.CRF(l2=10, loss="hinge").fit([dm.CliqueFeatures(x.nodes, []) for x in X], y)
print(f"from their looks alone: {by_looks.score([dm.CliqueFeatures(x.nodes, []) for x in X_test], y_test):.0%}")
