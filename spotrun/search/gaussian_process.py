"""Gaussian-process regression with a Matern 5/2 kernel, and a length scale for each column."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

Array = NDArray[np.float64]

# The priors are log-normal with deviation 1. These medians suit columns from 0 to 1, and values
# with a variance of 1.
_LENGTH, _SIGNAL, _NOISE = 1.0, 1.0, 0.1
_LOG_BOUNDS = -7, 5
_FIT_STEPS = 10
_MOST_TO_FIT = 200  # The cost of a step grows as the cube of this.


class GaussianProcess:
    def __init__(
        self, points: Array, values: Array, noisiness: Array, is_category: NDArray[np.bool_]
    ) -> None:
        """Fits the kernel to an even sample of the points, and conditions on them all.

        Args:
            points: A row for each value.
            values: What was observed. Far from any point, 0 is expected.
            noisiness: What each value's noise variance is multiplied by.
            is_category: The columns whose values are only equal or not.
        """
        self._is_category = is_category
        prior = np.log([*[_LENGTH] * len(is_category), _SIGNAL, _NOISE])
        sample = slice(None, None, 1 + (len(values) - 1) // _MOST_TO_FIT)
        fit = optimize.minimize(
            self._loss,
            prior,
            args=(prior, points[sample], values[sample], noisiness[sample]),
            jac=True,
            method="L-BFGS-B",
            bounds=[_LOG_BOUNDS] * len(prior),
            options={"maxiter": _FIT_STEPS},
        )
        self._lengths, (self._signal, self._noise) = np.exp(fit.x[:-2]), np.exp(fit.x[-2:])
        self._points = points
        covariance = self._covariance(points, points)
        self._factor = np.linalg.cholesky(covariance + np.diag(self._noise * noisiness))
        self._weights = linalg.cho_solve((self._factor, True), values, check_finite=False)
        self.lowest_mean = float((covariance @ self._weights).min())

    def predict(self, points: Array) -> tuple[Array, Array]:
        """Returns the mean and the standard deviation at each point, without the noise."""
        covariance = self._covariance(self._points, points)
        explained = self._whitened(covariance)
        variance = np.maximum(self._signal - (explained**2).sum(axis=0), 1e-12)
        return self._weights @ covariance[: len(self._weights)], np.sqrt(variance)

    def expect(self, points: Array) -> None:
        """Takes the doubt away from points whose values are to come. The mean stays as it is."""
        across = self._whitened(self._covariance(self._points, points)).T
        own = self._covariance(points, points) + self._noise * np.eye(len(points))
        corner = np.linalg.cholesky(own - across @ across.T)
        self._factor = np.block([[self._factor, np.zeros(across.T.shape)], [across, corner]])
        self._points = np.vstack([self._points, points])

    def _whitened(self, covariance: Array) -> Array:
        solved: Array = linalg.solve_triangular(
            self._factor, covariance, lower=True, check_finite=False
        )
        return solved

    def _covariance(self, left: Array, right: Array) -> Array:
        distance = self._distance(left, right, self._lengths)
        covariance: Array = self._signal * (1 + distance + distance**2 / 3) * np.exp(-distance)
        return covariance

    def _distance(self, left: Array, right: Array, lengths: Array) -> Array:
        """In length scales, times the square root of 5."""
        scale = np.where(self._is_category, 0, 1 / lengths)
        squared = cdist(left * scale, right * scale, "sqeuclidean")
        for column in np.flatnonzero(self._is_category):
            squared += np.not_equal.outer(left[:, column], right[:, column]) / lengths[column] ** 2
        distance: Array = np.sqrt(5 * squared)
        return distance

    def _loss(
        self, logs: Array, prior: Array, points: Array, values: Array, noisiness: Array
    ) -> tuple[float, Array]:
        """The negative log posterior of the kernel's parameters, and its gradient."""
        lengths, (signal, noise) = np.exp(logs[:-2]), np.exp(logs[-2:])
        distance = self._distance(points, points, lengths)
        decay = signal * np.exp(-distance)
        covariance = (1 + distance + distance**2 / 3) * decay
        factor = np.linalg.cholesky(covariance + np.diag(noise * noisiness))
        inverse_factor, _ = linalg.lapack.dtrtri(factor, lower=True)
        inverse = inverse_factor.T @ inverse_factor
        weights = inverse @ values
        loss = (values @ weights + ((logs - prior) ** 2).sum()) / 2 + np.log(np.diag(factor)).sum()

        by_covariance = (inverse - np.outer(weights, weights)) / 2
        by_pair = by_covariance * (1 + distance) * decay * 5 / 3
        # This sums by_pair times each column's squared differences, without storing them.
        spread = 2 * (by_pair.sum(axis=1) @ points**2 - (points * (by_pair @ points)).sum(axis=0))
        for column in np.flatnonzero(self._is_category):
            spread[column] = by_pair[np.not_equal.outer(points[:, column], points[:, column])].sum()
        by_signal = (by_covariance * covariance).sum()
        by_noise = noise * (np.diag(by_covariance) @ noisiness)
        return loss, np.append(spread / lengths**2, [by_signal, by_noise]) + logs - prior
