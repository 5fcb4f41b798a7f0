"""Two T that need no training: ridge regressions of the gap g(θ₀) − θ between the flows on θ."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxtd

KNOTS, COMPONENTS = 16, 192


def gaps_along(td, starts, ts):
    """TD's trajectories, and the gradient flow's less those."""
    paths, flows = (
        np.asarray(jaxtd.simulate(td, starts, ts, flow, 1e-4, 1e-5).theta)
        for flow in ("td", "gradient")
    )
    return paths, flows - paths


def regression(points, gaps, weights, ridge, components=None):
    """Weighted ridge regression on principal components: centre, axes, slopes and mean gap."""
    weights = weights / weights.sum()
    centre, mean = weights @ points, weights @ gaps
    kept = weights > 1e-4 * weights.max()
    root = np.sqrt(weights[kept])[:, None]
    inputs, outputs = root * (points[kept] - centre), root * (gaps[kept] - mean)
    spreads, axes = np.linalg.eigh(inputs.T @ inputs)
    spreads, axes = spreads[::-1][:components], axes[:, ::-1][:, :components]
    slopes = (inputs @ axes).T @ outputs / (spreads + ridge * spreads[0])[:, None]
    return centre, axes, slopes, mean


def affine(paths, gaps, ridge):
    """One regression for all times."""
    points, gaps = (x.reshape(-1, x.shape[-1]) for x in (paths, gaps))
    return jax.tree_util.Partial(predicted, regression(points, gaps, np.ones(len(points)), ridge))


def blend(paths, gaps, ridge):
    """A regression at each of 16 knots along the mean path, mixed by a softmax of distances."""
    mean = paths.mean(axis=0)
    arc = np.append(0, np.cumsum(np.linalg.norm(np.diff(mean, axis=0), axis=1)))
    places = np.linspace(0, arc[-1], KNOTS)
    knots = np.array([np.interp(places, arc, column) for column in mean.T]).T
    points, gaps = (x.reshape(-1, x.shape[-1]) for x in (paths, gaps))
    shares = np.asarray(nearness(knots, places[1], points))
    fits = [regression(points, gaps, share + 1e-300, ridge, COMPONENTS) for share in shares.T]
    return jax.tree_util.Partial(
        blended, knots, places[1], jax.tree.map(lambda *x: np.stack(x), *fits)
    )


def nearness(knots, spacing, theta):
    return jax.nn.softmax((theta @ knots.T - jnp.sum(knots**2, axis=1) / 2) / spacing**2)


def predicted(fit, theta):
    centre, axes, slopes, mean = fit
    return mean + (theta - centre) @ axes @ slopes


def blended(knots, spacing, fits, theta):
    return nearness(knots, spacing, theta) @ jax.vmap(predicted, (0, None))(fits, theta)
