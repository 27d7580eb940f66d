"""Match two noisy copies of a point set, with SciPy's assignment solver as one subproblem.

python examples/graph_matching.py [PICTURE]
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree, distance_matrix

import dualmrf as dm

COUNT = 30

rng = np.random.default_rng(0)
points, truth = rng.random((COUNT, 2)), rng.permutation(COUNT)
moved = np.empty_like(points)
moved[truth] = points @ np.array([[0.8, -0.6], [0.6, 0.8]]) + rng.normal(0, 0.004, points.shape)

# A variable's label is its partner. Near neighbours should keep their distance.
edges = np.array(
    [(point, other) for point, near in enumerate(KDTree(points).query(points, 6)[1]) for other in near[1:]]
)
lengths = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1)
model = dm.Model([COUNT] * COUNT)
model.add_pairwise(edges, np.abs(distance_matrix(moved, moved) - lengths[:, None, None]))
one_to_one = dm.CustomFactor(
    minimize=lambda unary: linear_sum_assignment(unary)[1],
    cost=lambda labels: 0 if len(set(labels)) == len(labels) else np.inf,
)
model.add_factor(range(COUNT), one_to_one)

result = dm.minimize(model)
print(f"{result.status}: energy {result.energy:.4f}, bound {result.lower_bound:.4f}")
print(f"{np.count_nonzero(result.labels == truth)} of {COUNT} points matched rightly")

if len(sys.argv) > 1:
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    before, after = figure.subplots(1, 2, subplot_kw={"xticks": [], "yticks": [], "aspect": "equal"})
    colours = np.column_stack([points, 1 - points[:, 0]])
    for axes, places in (before, points), (after, moved[result.labels]):
        axes.plot(*places[edges].T, color="lightgrey", zorder=0)
        axes.scatter(*places.T, c=colours, s=70)
    before.set_title("points and their near neighbours")
    after.set_title("a turned copy, coloured by partner")
    figure.savefig(sys.argv[1], dpi=90)
