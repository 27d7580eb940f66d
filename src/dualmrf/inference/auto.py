"""The default method, which chooses among the others from the model's structure."""

from dualmrf.inference import dual_ascent
from dualmrf.inference.search import Search

_DENSE = 0.25  # of all pairs of variables


def auto(search: Search) -> None:
    """MPLP++ is the strongest ascent on dense graphs, and TRW-S on sparse ones."""
    model = search.model
    edges = sum(len(group) for group in model.added_groups if group.order == 2)
    is_dense = edges > max(_DENSE * model.num_variables**2 / 2, 4 * model.num_variables)
    search.method = "mplp++" if is_dense else "trws"
    (dual_ascent.mplp_plus_plus if is_dense else dual_ascent.trws)(search)
