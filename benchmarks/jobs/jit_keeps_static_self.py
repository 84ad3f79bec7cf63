"""A method is jitted with `self` static, and each data set gets a new object. JAX's cache keeps them all.

https://github.com/jax-ml/jax/pull/38947
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

EXPECT = {"kind": "growth", "culprit_in": ["jax/_src/"]}
FIXED = "--fixed" in sys.argv


@jax.jit
def descend(weights, features, targets):
    return weights - 0.1 * jax.grad(lambda w: jnp.mean((features @ w - targets) ** 2))(weights)


class Regression:
    def __init__(self, features, targets):
        self.features = jnp.asarray(features)  # <- culprit
        self.targets = jnp.asarray(targets)

    @partial(jax.jit, static_argnums=0)  # <- culprit
    def update(self, weights, features, targets):
        return descend(weights, features, targets)

    def fit(self):
        weights = jnp.zeros(self.features.shape[1])
        for _ in range(10):
            weights = (descend if FIXED else self.update)(weights, self.features, self.targets)  # <- culprit
        return weights


rng = np.random.default_rng(0)
features = rng.standard_normal((20_000, 64), np.float32)
targets = features[:, 0] + rng.standard_normal(20_000, np.float32)
slopes = []
for _ in range(60):
    rows = rng.integers(20_000, size=20_000)
    slopes.append(float(Regression(features[rows], targets[rows]).fit()[0]))  # <- culprit
print(f"slope {np.mean(slopes):.2f}, standard error {np.std(slopes):.3f}")
