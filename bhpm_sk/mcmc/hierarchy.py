"""A normal hierarchy, described once for the layout, the sampler and prediction."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bhpm_sk.mcmc.layout import Layout
from bhpm_sk.mcmc.runner import Chain


@dataclass(frozen=True)
class InverseGamma:
    """A variance with a member for each combination of `keys`."""

    name: str
    keys: tuple[str, ...]
    shape: float
    scale: float


@dataclass(frozen=True)
class Normal:
    """A variable whose members are N(mean + crossed, variance), each term matched by keys."""

    name: str
    keys: tuple[str, ...]
    mean: "float | Normal"
    variance: float | InverseGamma
    crossed: "Normal | None" = None

    def with_ancestors(self) -> Iterator["Normal | InverseGamma"]:
        """Yield this variable and all that it depends on."""
        yield self
        if isinstance(self.variance, InverseGamma):
            yield self.variance
        for term in (self.mean, self.crossed):
            if isinstance(term, Normal):
                yield from term.with_ancestors()


def index_into(layout: Layout, parent: str, child: str) -> NDArray[np.intp]:
    """Return the member of `parent` that each member of `child` depends on."""
    return layout[parent].find(layout[child].codes)


def build_level(
    node: Normal, layout: Layout, kernels: ModuleType, chain: Chain, rng: np.random.Generator
) -> Any:
    """Make the `Level`s of a variable and its ancestors, and start their variances."""
    level = kernels.Level(
        chain,
        chain.state[layout[node.name].span],
        0 if isinstance(node.mean, Normal) else node.mean,
        1 if isinstance(node.variance, InverseGamma) else node.variance,
    )
    for term, attach in ((node.mean, level.set_parent), (node.crossed, level.set_crossed)):
        if isinstance(term, Normal):
            above = build_level(term, layout, kernels, chain, rng)
            attach(above, index_into(layout, term.name, node.name))
    if isinstance(prior := node.variance, InverseGamma):
        variances = chain.state[layout[prior.name].span]
        variances[:] = rng.uniform(0.2, 1, len(variances))
        index = index_into(layout, prior.name, node.name)
        level.set_variance(variances, index, prior.shape, prior.scale)
    return level
