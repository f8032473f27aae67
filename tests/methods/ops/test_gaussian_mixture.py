import numpy as np
import pytest
import torch
from sklearn.mixture import GaussianMixture

from methods.ops.gaussian_mixture import fit_gaussian_mixture


def create_two_clusters(dimensions, seed=0, gap=4):
    random = np.random.default_rng(seed)
    wide = random.normal(size=(150, dimensions)) @ random.normal(0, 0.4, (dimensions, dimensions))
    narrow = random.normal(gap / dimensions**0.5, 0.3, (90, dimensions))
    return np.concatenate([wide, narrow])


def assert_same_mixture(mixture, oracle, points):
    actual_order, reference_order = mixture.means[:, 0].argsort(), oracle.means_[:, 0].argsort()
    np.testing.assert_allclose(mixture.means[actual_order], oracle.means_[reference_order], atol=1e-4)
    np.testing.assert_allclose(
        mixture.posterior[:, actual_order], oracle.predict_proba(points)[:, reference_order], atol=1e-3
    )


@pytest.mark.parametrize(("dimensions", "regularizer"), [(1, 5e-4), (3, 1e-6), (3, 0.5), (20, 1e-6)])
def test_fit_gaussian_mixture_converges_to_scikit_learn(dimensions, regularizer):
    points = create_two_clusters(dimensions)
    oracle = GaussianMixture(2, reg_covar=regularizer, tol=1e-10, random_state=0).fit(points)
    assert_same_mixture(fit_gaussian_mixture(torch.tensor(points).float(), regularizer, 40), oracle, points)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("iterations", [1, 3])
def test_fit_gaussian_mixture_iteration_matches_scikit_learn(iterations):
    points = create_two_clusters(2, gap=1.5)
    oracle = GaussianMixture(2, max_iter=iterations, tol=0, random_state=0).fit(points)
    mixture = fit_gaussian_mixture(torch.tensor(points).float(), 1e-6, iterations, k_means_rounds=20)
    assert ((mixture.posterior - 0.5).abs() < 0.4).any()
    assert_same_mixture(mixture, oracle, points)


def test_fit_gaussian_mixture_fits_batches_independently():
    groups = torch.tensor(np.stack([create_two_clusters(3, seed) for seed in range(3)]))
    for points, posterior in zip(groups, fit_gaussian_mixture(groups, 1e-6, 5).posterior, strict=True):
        torch.testing.assert_close(posterior, fit_gaussian_mixture(points, 1e-6, 5).posterior)


@pytest.mark.parametrize(
    "points", [torch.ones(6, 3), torch.ones(1, 1), torch.eye(20)[:2], 1e3 * torch.eye(4)]
)
def test_fit_gaussian_mixture_handles_degenerate_points(points):
    mixture = fit_gaussian_mixture(points, 1e-6, 5)
    torch.testing.assert_close(mixture.posterior.sum(1), torch.ones(len(points)))
    assert mixture.means.isfinite().all()
