"""Distribution Aligning Refinery of Pseudo-labels (Kim et al., NeurIPS 2020), as in the authors' code.

The pool's latest predictions P are truncated to A, then moved as little as their entropy H allows,
until each class has the total M that the prior expects:

    Q = argmin Σ_i KL(Q_i ‖ A_i) / H_i    such that    Σ_k Q_ik = 1,  Σ_i Q_ik = M_k

The base then makes its targets from Q. Here Q is refreshed between steps, where the authors first
write in the current batch; images not yet seen are left out; and the column equations are solved
exactly, in logarithms, where their secant method stops early or overflows.
"""

from typing import Literal

import torch
from torch import Tensor

from methods.core.defaults import RunContext
from methods.core.distributions import normalize_distribution
from methods.core.method import AddOn, Method, Seam
from methods.core.outcome import Outcome
from methods.core.settings import Count, PartSettings, Positive, Share
from methods.core.task import Batch, Pool
from methods.ops.indexed_write import write_rows
from methods.ops.pool_prior import PoolPrior

_EPSILON = 1e-6
_MAX_NEWTON_STEPS = 30


def truncate_columns(bank: Tensor, totals: Tensor, keep: float) -> Tensor:
    """A: column k keeps its ⌊δ M_k⌋ largest entries, scaled to sum to M_k. A row left empty is uniform."""
    rank = bank.argsort(dim=0, descending=True, stable=True).argsort(0)
    kept = bank * (rank < (keep * totals).floor())
    return normalize_distribution(kept * (totals + _EPSILON) / (kept.sum(0) + _EPSILON) + _EPSILON)


def solve_columns(log_rows: Tensor, entropy: Tensor, totals: Tensor, nu: Tensor) -> Tensor:
    """ν such that log Σ_i exp(log_rows_ik − ν_k H_i) = log M_k, from a first guess.

    The left side is convex and falls with ν_k, so Newton's method converges from anywhere.
    """
    for _ in range(_MAX_NEWTON_STEPS):
        terms = log_rows - nu * entropy
        log_totals = terms.logsumexp(0)
        excess = log_totals - totals.log()
        nu = nu + excess / ((terms - log_totals).exp() * entropy).sum(0)
        if excess.abs().max() < 1e-3:  # the step just taken has squared this error
            break
    return nu


def match_totals(truncated: Tensor, totals: Tensor, iterations: int) -> Tensor:
    """Q_i = norm(A_i · exp(−ν H_i)), by dual ascent. Rows sum to 1 exactly; columns approach M."""
    entropy = -(truncated * (truncated + _EPSILON).log()).sum(1, keepdim=True)
    entropy = entropy.clamp(min=1e-9)  # ε can make that of a one-hot row negative
    log_truncated, nu = truncated.log(), torch.ones_like(totals)
    for _ in range(iterations):
        log_rows = log_truncated - (log_truncated - nu * entropy).logsumexp(1, keepdim=True)
        nu = solve_columns(log_rows, entropy, totals.clamp(min=_EPSILON), nu)
    return (log_truncated - nu * entropy).softmax(1)


def _derive_prior(settings: "DARP.Settings", context: RunContext) -> str:
    return "estimated" if context.estimates_pool_prior else settings.prior


class DARP(AddOn, name="darp"):
    """Pseudo-labels are refined until their class totals match the pool's expected distribution."""

    class Settings(PartSettings):
        prior: Literal["labelled", "estimated"] = "labelled"
        """The unlabeled class distribution: that of the labels, or estimated, by a second network or by
        `remixmatch_star`, on which that is the default."""
        start: Share = 0.4
        """The fraction of the run before refinement begins."""
        keep: Positive = 2.0
        """δ: a class stays possible for δ times as many images as it is expected to have."""
        iterations: Count = 10
        """T, rounds of dual ascent."""
        interval: Count = 10
        """Steps between refinements of the whole pool."""

        search = {"start": {"low": 0.1, "high": 0.7}, "keep": {"low": 1.0, "high": 4.0}}

        @property
        def grace(self) -> float:
            return min(1.0, self.start + 0.1)

    settings: Settings
    derived_defaults = {"prior": _derive_prior}
    needs = frozenset({Seam.REFINE})

    bank: Tensor
    """P, (n_u, C). Rows are zero until their image is seen."""
    refined: Tensor
    """Q, likewise."""
    labeled_counts: Tensor

    def __init__(self, settings: Settings, base: Method) -> None:
        super().__init__(settings, base)
        task = base.task
        self.register_buffer("bank", torch.zeros(task.unlabelled_size, task.classes))
        self.register_buffer("refined", torch.zeros_like(self.bank))
        self.register_buffer("labeled_counts", task.count_labels())
        needs_estimator = settings.prior == "estimated" and not base.estimates_pool_prior
        self.pool_prior = PoolPrior(task) if needs_estimator else None

    def get_expected_sizes(self, base: Method) -> Tensor:
        """In proportion to M."""
        if self.settings.prior == "labelled":
            return self.labeled_counts
        return next(
            module.value for module in (self.pool_prior, *base.children()) if isinstance(module, PoolPrior)
        )

    def refine(self, probabilities: Tensor, batch: Batch) -> Tensor:
        write_rows(self.bank, batch.unlabelled_index, probabilities)
        refined = self.refined[batch.unlabelled_index]
        return torch.where(refined.any(1, keepdim=True), refined, probabilities)

    def extend(self, base: Method, batch: Batch, outcome: Outcome) -> None:
        if self.pool_prior is not None:
            outcome.losses["labelled_darp_prior"] = self.pool_prior.compute_loss(batch)
            outcome.logs |= self.pool_prior.get_logs("darp")

    def before_step(self, base: Method, step: int, pool: Pool) -> None:
        if self.pool_prior is not None:
            self.pool_prior.before_step(step, pool)
        if step < self.settings.start * base.clock.steps or step % self.settings.interval:
            return
        seen = self.bank.any(1)
        bank = self.bank[seen].double()
        if len(bank):
            sizes = self.get_expected_sizes(base).double()
            totals = len(bank) * sizes / sizes.sum()
            truncated = truncate_columns(bank, totals, self.settings.keep)
            self.refined[seen] = match_totals(truncated, totals, self.settings.iterations).float()
