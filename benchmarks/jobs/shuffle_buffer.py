"""JAX trains on a stream. The shuffle buffer fills at the start of each epoch, and drains at its end.

https://github.com/tensorflow/tensorflow/issues/32376
"""

import itertools
import random

import jax
import jax.numpy as jnp
import numpy as np
import optax

EXPECT = {"kind": "clean"}


def spectrograms(count):
    rng = np.random.default_rng(0)
    for number in range(count):
        yield rng.standard_normal((256, 80), np.float32), number % 4


def shuffled(stream, size):
    buffer = []
    for example in stream:
        if len(buffer) < size:
            buffer.append(example)
        else:
            slot = random.randrange(size)
            yield buffer[slot]
            buffer[slot] = example
    random.shuffle(buffer)
    while buffer:
        yield buffer.pop()


def loss_of(params, clips, labels):
    logits = jnp.tanh(clips @ params["hidden"]).mean(1) @ params["out"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


@jax.jit
def train_step(params, state, clips, labels):
    loss, gradients = jax.value_and_grad(loss_of)(params, clips, labels)
    updates, state = optimizer.update(gradients, state)
    return optax.apply_updates(params, updates), state, loss


params = {"hidden": 0.1 * jax.random.normal(jax.random.key(0), (80, 32)), "out": jnp.zeros((32, 4))}
optimizer = optax.adam(1e-3)
state = optimizer.init(params)
for epoch in range(2):
    stream = shuffled(spectrograms(4800), 2500)
    while batch := list(itertools.islice(stream, 16)):
        clips, labels = map(np.stack, zip(*batch, strict=True))
        params, state, loss = train_step(params, state, clips, labels)
    print(f"epoch {epoch}: {float(loss):.3f}")
