"""The estimator for grouped outcomes."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bhpm_sk.base import ChainEstimator
from bhpm_sk.mcmc import driver, export
from bhpm_sk.mcmc.settings import SamplingSettings
from bhpm_sk.outcomes import effects
from bhpm_sk.outcomes.chains import acceptance_rates, build_chain
from bhpm_sk.outcomes.contrasts import Rates
from bhpm_sk.outcomes.controls import ScalarSettings, Settings, starting_values
from bhpm_sk.outcomes.model import POOLINGS, lay_out, specify
from bhpm_sk.outcomes.prediction import OutcomeRows
from bhpm_sk.outcomes.priors import OutcomePriors
from bhpm_sk.outcomes.table import collect_cells, find_roles
from bhpm_sk.parameters import Seed, check_choice, check_priors, listed, seed_sequence
from bhpm_sk.tables.columns import ColumnMap
from bhpm_sk.tables.frames import Table, to_pandas, whole_table

if TYPE_CHECKING:
    import xarray as xr


class BayesianHierarchicalPoisson(ChainEstimator):
    """Find which of many grouped outcomes differ between treatments, and in which patients.

    The model of Carragher et al. (2020): for each treatment, cluster and outcome,
    ``count ~ Poisson(exposure * exp(gamma + theta))``. The baseline log rates ``gamma``
    and the log rate ratios ``theta`` are shrunk within outcome groups, and ``theta`` may
    be exactly zero.

    Parameters
    ----------
    baseline : label, optional
        The comparator. By default the lowest number, or the first level of an ordered
        categorical; with text labels it must be given.
    point_mass : bool, default=True
        Whether effects may be exactly zero.
    hierarchy : {2, 3}, default=3
        With 3, the groups' means and variances are themselves learnt across groups.
    pooling : {"groups", "outcomes", "none", "weak"}, default="groups"
        What clusters share: each outcome group's parameters; each outcome's overall effect
        as well; nothing; or only the third level (which needs ``hierarchy=3``).
    cluster_effects : bool, default=True
        Whether each cluster has its own baseline level where clusters are pooled. Without
        it, rare events and confounded clusters give false signals.
    priors : OutcomePriors, optional
        The hyperparameters.
    columns : dict, optional
        Where the table's headers differ from ``cluster, outcome_group, outcome, treatment,
        count, exposure`` and from R's: as in ``{"treatment": "drug", "cluster": ["sex",
        "age"]}``.
    repeated : {"error", "sum"}, default="error"
        What to do with several rows for one cell.
    n_chains : int, default=4
        The number of chains.
    n_draws : int or "auto", default="auto"
        Draws to keep per chain. ``"auto"`` samples until the chains have converged, and
        keeps up to 1,000.
    n_warmup : int or "auto", default="auto"
        Sweeps to discard per chain. ``"auto"`` discards at least five autocorrelation
        times of the slowest parameter.
    thin : int, default=1
        Keep every `thin`-th sweep; under ``n_draws="auto"``, at most that often. Means and
        probabilities use every sweep regardless.
    max_sweeps : int, default=100_000
        Where ``n_draws="auto"`` gives up, with a warning.
    max_memory : float or str, default="2GB"
        The most that the stored draws may take, in bytes or as text.
    keep : list of str, optional
        The variables to store draws of, besides the effects. Prediction needs them all.
    initial_values : dict or table, optional
        By variable, a number or one per chain; or a table with ``variable``, ``value``, and
        any labels and ``chain``, where a missing label stands for all. The rest start near
        the crude rates. Means are drawn from the other values before they are used.
    sampler : {"laplace", "slice", "metropolis"}, default="laplace"
        The update of one cell. The other two are slow, independent checks on the first.
    step_size, slice_width, point_mass_weight : float, dict or table, optional
        For those two, given overall or as `initial_values` are: the standard deviation of a
        Metropolis step, or the width of a slice (both by default from the counts); and the
        probability of proposing zero (0.5).
    instruction_set : {"auto", "avx512", "avx2", "portable"}, default="auto"
        The build of the sampler; by default the fastest that this machine can run.
    random_state : int, Generator or RandomState, optional
        The seed. On one instruction set it fixes the result, whatever `n_jobs` is.
    n_jobs : int or None, default=-1
        Threads for the chains, counted as in joblib: -1 means every core.
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    effects_ : pandas.DataFrame
        A row per estimable effect: its labels, the counts and exposures of both arms,
        ``theta_mean, theta_sd``, the median ``rate_ratio`` with its 95% interval
        ``rate_ratio_low, rate_ratio_high``, the probabilities ``p_increase, p_null,
        p_decrease``, and ``mcse``, the largest Monte Carlo error of those three. With
        ``pooling="outcomes"`` and a point mass, ``p_departs`` is the probability that the
        cluster departs from the overall effect.
    baseline_ : label
        The comparator.
    converged_ : bool
        Whether the chains met every target of `diagnostics_`.
    diagnostics_ : bhpm_sk.mcmc.Diagnostics
        How long the chains ran and how well they mixed.
    seed_ : int
        As `random_state`, it repeats the fit.
    crude_rate_ : float
        Events per unit of exposure in the whole table: what `score` compares with.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names.

    References
    ----------
    Carragher et al. (2020), Statistics in Medicine, doi:10.1002/sim.8563.

    Examples
    --------
    >>> from bhpm_sk import BayesianHierarchicalPoisson
    >>> from bhpm_sk.datasets import simulate_outcomes
    >>> study = simulate_outcomes(random_state=0)
    >>> model = BayesianHierarchicalPoisson(random_state=0).fit(study.table)
    >>> model.converged_
    True
    """

    _priors_class = OutcomePriors
    _determined_by: ClassVar[Mapping[str, str]] = {"outcome_group": "outcome"}

    def __init__(
        self,
        *,
        baseline: Hashable | None = None,
        point_mass: bool = True,
        hierarchy: Literal[2, 3] = 3,
        pooling: Literal["groups", "outcomes", "none", "weak"] = "groups",
        cluster_effects: bool = True,
        priors: OutcomePriors | None = None,
        columns: ColumnMap | None = None,
        repeated: Literal["error", "sum"] = "error",
        n_chains: int = 4,
        n_draws: int | Literal["auto"] = "auto",
        n_warmup: int | Literal["auto"] = "auto",
        thin: int = 1,
        max_sweeps: int = 100_000,
        max_memory: float | str = "2GB",
        keep: Sequence[str] | None = None,
        initial_values: Settings = None,
        sampler: Literal["laplace", "slice", "metropolis"] = "laplace",
        step_size: Settings = None,
        slice_width: Settings = None,
        point_mass_weight: Settings = None,
        instruction_set: str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.baseline = baseline
        self.point_mass = point_mass
        self.hierarchy = hierarchy
        self.pooling = pooling
        self.cluster_effects = cluster_effects
        self.priors = priors
        self.columns = columns
        self.repeated = repeated
        self.n_chains = n_chains
        self.n_draws = n_draws
        self.n_warmup = n_warmup
        self.thin = thin
        self.max_sweeps = max_sweeps
        self.max_memory = max_memory
        self.keep = keep
        self.initial_values = initial_values
        self.sampler = sampler
        self.step_size = step_size
        self.slice_width = slice_width
        self.point_mass_weight = point_mass_weight
        self.instruction_set = instruction_set
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def published(cls, **parameters: Any) -> Self:
        """Return the estimator set to the exact model of the R package bhpm.

        It has no cluster effects, and centres the baseline log rates on zero unless
        `priors` says otherwise. Its results therefore depend on the unit of exposure.

        Parameters
        ----------
        **parameters
            Any of the estimator's parameters.

        Returns
        -------
        BayesianHierarchicalPoisson
        """
        priors = clone(check_priors(parameters.pop("priors", None), OutcomePriors))
        if priors.mu_gamma_0_mean is None:
            priors.mu_gamma_0_mean = 0.0
        return cls(**{"cluster_effects": False, **parameters, "priors": priors})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        tags.input_tags.string = True
        return tags

    def fit(self, X: Table, y: ArrayLike | None = None) -> Self:
        """Sample the posterior.

        Parameters
        ----------
        X : pandas or Polars frame, or Arrow table
            A row per cell, in any order, with the columns ``outcome, treatment, count,
            exposure`` and optionally ``cluster`` and ``outcome_group``. A cell that is
            absent or has zero exposure is unobserved, not a zero count.
        y : array-like of shape (n_rows,), optional
            The counts, in place of the column ``count``.

        Returns
        -------
        self
        """
        self._check_parameters()
        priors, settings = check_priors(self.priors, OutcomePriors), SamplingSettings.of(self)
        pooling = POOLINGS[self.pooling]
        frame = whole_table(to_pandas(X), y)
        roles = find_roles(frame, self.columns, has_y=y is not None)
        cells = collect_cells(
            frame,
            y,
            roles,
            baseline=self.baseline,
            sum_repeated=self.repeated == "sum",
            pair_keys=pooling.pair,
        )
        model = specify(
            cells,
            priors,
            point_mass=self.point_mass,
            hierarchy=self.hierarchy,
            pooling=pooling,
            cluster_effects=self.cluster_effects,
        )
        layout = lay_out(model, cells, None if self.keep is None else listed(self.keep))
        scalar = ScalarSettings.collect(self, model, layout, cells)
        starts = starting_values(self.initial_values, model, layout, settings.n_chains)
        seed, chains = seed_sequence(self.random_state), list[Any]()

        def start_chain(own: np.random.SeedSequence) -> Any:
            chain = build_chain(model, layout, cells, own, settings.instruction_set, scalar)
            start = starts[len(chains)]
            np.copyto(chain.state[: len(start)], start, where=~np.isnan(start))
            chains.append(chain)
            return chain

        posterior, diagnostics = driver.sample(start_chain, layout, settings, seed)
        tabulate = partial(effects.tabulate_effects, cells, posterior, n_jobs=self.n_jobs)
        by_cell, overall = tabulate("theta"), tabulate("phi") if model.overall else None
        accepted = acceptance_rates(model, layout, chains)

        # Nothing is set until nothing can fail, so there are no half-fitted estimators.
        self.effects_, self._overall_effects = by_cell, overall
        self._acceptance_rates = accepted
        self._roles, self._cells, self._model, self.baseline_ = roles, cells, model, cells.baseline
        self._note_run(posterior, diagnostics, seed)
        self._note_training_data(frame.columns, cells.count.sum(), cells.exposure.sum())
        return self

    def _check_parameters(self) -> None:
        check_choice("point_mass", self.point_mass, [True, False])
        check_choice("hierarchy", self.hierarchy, [2, 3])
        check_choice("pooling", self.pooling, list(POOLINGS))
        check_choice("cluster_effects", self.cluster_effects, [True, False])
        check_choice("sampler", self.sampler, ["laplace", "slice", "metropolis"])
        check_choice("repeated", self.repeated, ["error", "sum"])
        if self.pooling == "weak" and self.hierarchy == 2:
            raise ValueError("pooling='weak' shares the third level, so it needs hierarchy=3.")

    def _rows(self, X: Table) -> OutcomeRows:
        fitted = self._roles, self._cells, self._model, self._posterior, self._prediction_seed
        return OutcomeRows(to_pandas(X), *fitted)

    def signals(
        self, threshold: float | None = None, *, fdr: float | None = None, overall: bool = False
    ) -> pd.DataFrame:
        """Return the effects that are flagged, strongest first.

        An effect's evidence is the larger of ``p_increase`` and ``p_decrease``.

        Parameters
        ----------
        threshold : float, optional
            Flag evidence above this. Without either argument, 0.95.
        fdr : float, optional
            Flag as many as keep the expected share of false flags at or below this, but
            none with evidence under 0.9.
        overall : bool, default=False
            Whether to flag rows of `overall_effects_` in place of `effects_`.

        Returns
        -------
        pandas.DataFrame
            The flagged rows.

        Warns
        -----
        UserWarning
            Without a point mass, since evidence then bounds only wrong signs.
        """
        check_is_fitted(self)
        flagged = effects.select_signals(
            self.overall_effects_ if overall else self.effects_, threshold, fdr
        )
        if self._model.own.point_mass is None:
            warnings.warn(
                "Without a point mass no effect can be zero, so these signals bound only wrong "
                "signs, not false discoveries: expect flags where there is no effect.",
                stacklevel=2,
            )
        return flagged

    def _with_flags(self, overall: bool = False, **rule: Any) -> pd.DataFrame:
        """Return all the effects, with their ``evidence`` and whether each is a ``signal``."""
        table = self.overall_effects_ if overall else self.effects_
        flagged = table.index.isin(effects.select_signals(table, **rule).index)
        return table.assign(evidence=effects.evidence_of(table), signal=flagged)

    def contrast(
        self,
        treatment: Hashable | None = None,
        comparator: Hashable | None = None,
        *,
        by_cluster: bool = True,
        exceeding: float | None = None,
        weights: Mapping[Hashable, float] | None = None,
        per: float = 1000,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Compare any treatment with any other, wherever both have exposure.

        Two effects off zero are never equal under this model, so a contrast with another
        comparator than the baseline is no test of a difference. For signals, refit.

        Parameters
        ----------
        treatment, comparator : label, optional
            By default every other treatment, and the baseline.
        by_cluster : bool, default=True
            If false, the rates are first standardised over clusters.
        exceeding : float, optional
            A rate ratio that matters. ``p_exceeds`` is the probability of a larger one.
        weights : dict, optional
            The standard population by cluster; by default the exposure of all arms together.
        per : float, default=1000
            The exposure that rate differences refer to.
        prob : float, default=0.95
            The probability of the intervals.

        Returns
        -------
        pandas.DataFrame
            The labels, both arms' counts and exposures, the ``crude_rate_ratio``, and the
            median ``rate_ratio`` and ``rate_difference``, each with ``_low`` and ``_high``.
        """
        check_is_fitted(self)
        if exceeding is not None and not exceeding > 0:
            raise ValueError(f"exceeding must be a rate ratio, such as 1.5; got {exceeding!r}.")
        rates = Rates(self._cells, self._posterior, per, prob, weights)
        other = 0 if comparator is None else rates.arm(comparator)
        arms = [arm for arm in range(len(self._cells.arms)) if arm != other]
        arms = arms if treatment is None else [rates.arm(treatment)]
        tables = [rates.contrast(arm, other, by_cluster, exceeding) for arm in arms]
        return pd.concat(tables, ignore_index=True)

    def standardised_rates(
        self,
        weights: Mapping[Hashable, float] | None = None,
        *,
        per: float = 1000,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Return each treatment's rate of each outcome in one standard population.

        It is made of the clusters in which all of the outcome's arms have exposure.

        Parameters
        ----------
        weights, per, prob
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            The labels, ``count, exposure, crude_rate``, and the median ``rate`` with
            ``rate_low`` and ``rate_high``.
        """
        check_is_fitted(self)
        return Rates(self._cells, self._posterior, per, prob, weights).standardised()

    @property
    def overall_effects_(self) -> pd.DataFrame:
        """With ``pooling="outcomes"``, the same as `effects_` by treatment and outcome."""
        check_is_fitted(self)
        if self._overall_effects is None:
            raise AttributeError(
                "Only pooling='outcomes' has overall effects. For rates standardised over "
                "clusters, use contrast(by_cluster=False)."
            )
        return self._overall_effects

    @property
    def acceptance_rates_(self) -> pd.DataFrame:
        """The share of each log rate's and effect's one-cell updates that were accepted."""
        check_is_fitted(self)
        layout, rates = self._posterior.layout, self._acceptance_rates
        names = [name for name in ("gamma", "a", "theta", "phi", "delta") if name in layout]
        labels, positions = layout.label(map(layout.__getitem__, names))
        return pd.DataFrame(labels).assign(rate=rates[positions]).dropna(subset="rate")

    @property
    def theta_(self) -> "xr.DataArray":
        """Draws of the log rate ratios by chain, draw, treatment, cluster and outcome.

        They are NaN where the effect is not estimable.
        """
        check_is_fitted(self)
        return export.labelled_draws(self._posterior, "theta", self._determined_by)

    @property
    def gamma_(self) -> "xr.DataArray":
        """Draws of the baseline log rates by chain, draw, cluster and outcome.

        They are NaN where the table had no row for the cluster and outcome.
        """
        check_is_fitted(self)
        return export.labelled_draws(self._posterior, "gamma", self._determined_by)

    @property
    def not_estimable_(self) -> pd.DataFrame:
        """The treatments, clusters and outcomes that `effects_` lacks, with the ``reason``."""
        check_is_fitted(self)
        return effects.list_not_estimable(self._cells)
