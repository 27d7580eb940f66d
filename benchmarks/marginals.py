"""Marginals and log Z."""

import resource

import numpy as np

import dualmrf as dm
from benchmarks.common import DATA, fastest, geometric_mean, in_fresh_process, problems
from benchmarks.message_passing import THREADS, machine_scale

PEER_MEMORY = 12 * 10**9
PEER_CPU_SECONDS = 30


def total_variation(result, row, model):
    """The mean over variables, against the competition's exact marginals."""
    numbers = np.array((DATA / row["marginals"]).read_text().split()[2:], float)
    is_count = np.isin(np.arange(len(numbers)), model.label_starts[:-1] + np.arange(model.num_variables))
    ours = result.probabilities[np.arange(model.max_labels) < model.num_labels[:, None]]
    return np.abs(ours - numbers[~is_count]).sum() / 2 / model.num_variables


def accuracy():
    """auto with 10 s and 4 GB, and with 3 s and so little memory that it has to estimate"""
    errors, widths = [], []
    for name, row, model in problems("marginals.tsv"):
        full, small = (dm.marginals(model, time_limit=s, memory_limit=m) for s, m in ((10, 4e9), (3, 3e6)))
        errors.append([total_variation(each, row, model) for each in (full, small)])
        widths.append(small.log_z_upper - small.log_z_lower)
        log_z = float(row["log_z"])
        slack = 1e-4 + 5e-6 * abs(log_z)
        yield {
            "model": name,
            "4 GB": f"{full.status} in {full.seconds:.2f} s",
            "its TV": f"{errors[-1][0]:.5f}",
            "3 MB": small.method,
            "TV": f"{errors[-1][1]:.4f}",
            "its estimate": small.marginal_error and f"{small.marginal_error:.4f}",
            "width": f"{widths[-1]:.3g}",
            "log Z inside both": all(
                r.log_z_lower - slack <= log_z <= r.log_z_upper + slack for r in (full, small)
            ),
        }
    full, small = np.mean(errors, axis=0)
    yield dict(
        enumerate(["mean", "", f"{full:.5f}", "", f"{small:.4f}", "", f"median {np.median(widths):.3g}", ""])
    )


def wide():
    """auto with 10 s and 4 GB on problems that are too wide for exact inference, against Merlin's record"""
    for name, row, model in problems("wide.tsv"):
        result, log_z = dm.marginals(model, time_limit=10, memory_limit=4e9), float(row["log_z"])
        interval = result.log_z_interval
        yield {
            "model": name,
            "ended": f"{result.status} in {result.seconds:.1f} s",
            "lower - log Z": f"{result.log_z_lower - log_z:.2f}",
            "estimate": f"{result.log_z - log_z:+.3f}",
            "upper": f"{result.log_z_upper - log_z:.2f}",
            "Merlin's": f"{float(row['merlin_upper'] or 'nan') - log_z:.1f}",
            "interval": interval and f"{interval[0] - log_z:+.2f} to {interval[1] - log_z:+.2f}",
            "TV": row["marginals"] and f"{total_variation(result, row, model):.4f}",
            "its estimate": result.marginal_error and f"{result.marginal_error:.4f}",
        }


def peer_junction_tree(model):
    import pyagrum as gum

    resource.setrlimit(resource.RLIMIT_AS, (PEER_MEMORY,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (PEER_CPU_SECONDS,) * 2)
    field, tables = gum.MarkovRandomField(), {}
    for variable, size in enumerate(model.num_labels.tolist()):
        field.add(gum.RangeVariable(f"v{variable}", "", 0, size - 1))
        tables[variable,] = model.unary[model.label_starts[variable] :][:size]
    for group in model.groups():
        for factor, scope in enumerate(group.scopes):
            key = tuple(sorted(scope.tolist()))
            tables[key] = tables.get(key, 0) + group.table(factor, model.num_labels).transpose(
                scope.argsort()
            )
    for scope, costs in tables.items():
        factor = field.addFactor([f"v{variable}" for variable in scope])
        axes = [scope.index(int(name[1:])) for name in reversed(factor.names)]
        factor.fillWith(np.exp(costs.min() - costs).transpose(axes).ravel().tolist())

    def infer():
        inference = gum.ShaferShenoyMRFInference(field)
        inference.makeInference()
        return [inference.posterior(variable).toarray() for variable in range(model.num_variables)]

    return fastest(infer, repeats=1)


def junction():
    """exact marginals, against pyAgrum's Shafer-Shenoy, which gets 12 GB and 30 s of processor time"""
    ratios = []
    dm.marginals(dm.grid(np.zeros((12, 12, 2))), "exact")  # loads the kernels, as the peer's import does
    for name, _, model in problems("marginals.tsv"):
        runs = [fastest(dm.marginals, model, "exact", threads=threads, repeats=1) for threads in (1, 2)]
        row = {"model": name, "one thread, s": f"{runs[0][0]:.3f}", "two, s": f"{runs[1][0]:.3f}"}
        try:
            peer, posteriors = in_fresh_process(peer_junction_tree, model)
        except Exception as error:  # out of time or memory, which pyAgrum reports as a plain Exception
            yield row | {"pyAgrum, s": f"failed: {type(error).__name__}", "ratios": ""}
            continue
        ours = runs[0][1].probabilities[np.arange(model.max_labels) < model.num_labels[:, None]]
        if not np.allclose(np.concatenate(posteriors), ours, atol=1e-6):
            raise AssertionError(f"pyAgrum has other marginals for {name}")
        ratios.append([peer / seconds for seconds, _ in runs])
        yield row | {"pyAgrum, s": f"{peer:.3f}", "ratios": "{:.1f}x, {:.1f}x".format(*ratios[-1])}
    means = "{:.1f}x, {:.1f}x".format(*map(geometric_mean, np.transpose(ratios)))
    yield dict(enumerate([f"geometric mean of {len(ratios)}", "", "", "", means]))


def sweep_seconds(model, count, **keywords):
    """The extra time of twice as many sweeps."""
    few, many = (
        fastest(dm.marginals, model, "bp", damping=0, tol=0, max_iterations=n, **keywords)[0]
        for n in (count, 2 * count)
    )
    return (many - few) / count


def sweeps():
    """a sweep of belief propagation on one thread and two, against libDAI's, scaled to this machine"""
    scale, ratios = machine_scale(), []
    for name, row, model in problems("marginals.tsv"):
        peer = scale * float(row["libdai_bp_ms_per_sweep"])
        ours = np.array([1e3 * sweep_seconds(model, 1000, threads=threads) for threads in (1, 2)])
        ratios.append(peer / ours)
        yield {
            "model": name,
            "libDAI, ms": f"{peer:.3f}",
            "ours, ms": "{:.4f}, {:.4f}".format(*ours),
            "ratios": "{:.1f}x, {:.1f}x".format(*ratios[-1]),
        }
    means = "{:.1f}x, {:.1f}x".format(*map(geometric_mean, np.transpose(ratios)))
    yield dict(enumerate(["geometric mean", "", "", means]))


def peer_grid_sweep(unary, table):
    import jax
    from pgmax import fgraph, fgroup, infer, vgroup

    height, width, labels = unary.shape
    cells = vgroup.NDVarArray(num_states=labels, shape=(height, width))
    graph = fgraph.FactorGraph(variable_groups=cells)
    pairs = [
        [cells[y, x], cells[y + dy, x + dx]]
        for dy, dx in ((1, 0), (0, 1))
        for y, x in np.ndindex(height - dy, width - dx)
    ]
    graph.add_factors(fgroup.PairwiseFactorGroup(variables_for_factors=pairs, log_potential_matrix=-table))
    bp = infer.build_inferer(graph.bp_state, backend="bp")
    arrays = bp.init(evidence_updates={cells: -unary})
    counts = (20, 40) if labels == 2 else (1, 2)
    runs = [
        jax.jit(lambda arrays, n=n: bp.run(arrays, num_iters=n, damping=0.0, temperature=1.0).ftov_msgs)
        for n in counts
    ]
    few, many = (
        fastest(lambda run=run: run(arrays).block_until_ready() is None, repeats=2)[0] for run in runs
    )
    return (many - few) / counts[0]


def soft_grids():
    """a sweep on a 500×500 Potts grid, against PGMax, which at 16 labels is timed on a tenth of it"""
    for labels, peer_rows in (2, 500), (16, 50):
        unary, table = np.random.default_rng(0).normal(size=(500, 500, labels)), 1 - np.eye(labels)
        peer = in_fresh_process(peer_grid_sweep, unary[:peer_rows], table) * 500 / peer_rows
        row = {"labels": labels, "PGMax, ms": f"{1e3 * peer:.1f}"}
        for title, cost in ("Potts", dm.Potts()), ("given as a table", table):
            for threads in THREADS:
                ours = sweep_seconds(dm.grid(unary, cost), 40, threads=threads)
                column = f"{title}, {threads} thread{'s' * (threads > 1)}, ms"
                row[column] = f"{1e3 * ours:.1f} ({peer / ours:.0f}x)"
        yield row
