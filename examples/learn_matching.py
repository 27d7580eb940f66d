"""Learn to find a shape's landmarks in an unordered set of points, through an assignment factor.

Each point is a node, and its label is a landmark (Cho, Alahari and Ponce 2013). The shape is turned at random
and its points look much alike, so most of the evidence is in the distances between them.
"""

import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment

import dualmrf as dm

COUNT = 8
EDGES = np.array(list(itertools.combinations(range(COUNT), 2)))

rng = np.random.default_rng(0)
shape, looks = rng.random((COUNT, 2)), rng.normal(size=(COUNT, 4))


def random_view():
    """The features of the landmarks in a random order, and that order."""
    order, angle = rng.permutation(COUNT), rng.uniform(0, 2 * np.pi)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    points = shape[order] @ rotation + rng.normal(0, 0.02, (COUNT, 2))
    lengths = np.linalg.norm(points[EDGES[:, 0]] - points[EDGES[:, 1]], axis=1)
    bins = np.exp(-(((lengths[:, None] - np.linspace(0, 1.2, 8)) / 0.15) ** 2))
    return dm.GraphFeatures(looks[order] + rng.normal(size=(COUNT, 4)), EDGES, bins), order


def with_factor(factor, X):
    return [dm.WithFactors(x, [(range(COUNT), factor)]) for x in X]


def report(name, factor, X, y):
    """Train on twenty views, and test on the others."""
    X = with_factor(factor, X)
    crf = dm.CRF(l2=10, loss="hinge", symmetric=True, tol=0.02).fit(X[:20], y[:20])
    found = crf.score(X[20:], y[20:])
    print(f"{name}: objective {crf.objective_:.1f}, gap {crf.duality_gap_:.2f}, {found:.0%} matched rightly")


views, orders = zip(*(random_view() for _ in range(50)), strict=True)

# Without edges it is a linear assignment, and any solver of that can be the factor.
assignment = dm.CustomFactor(
    minimize=lambda unary: linear_sum_assignment(unary)[1],
    cost=lambda labels: 0 if len(set(labels)) == len(labels) else np.inf,
)
report("looks alone", assignment, [dm.CliqueFeatures(x.nodes, []) for x in views], orders)

# With edges it is a quadratic one. The same factor would do, but the built-in one is quicker to branch on.
report("looks and distances", dm.AllDifferent(), views, orders)
