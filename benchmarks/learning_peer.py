"""DeepXDE on L(T) = 𝒜: three tanh layers of 32, Adam and then L-BFGS, in float64, untuned."""

import contextlib
import io
import os
import time

import numpy as np
import torch
import workloads


def solve(name, seed):
    """The seconds to train, and the relative residual on new points."""
    os.environ["DDE_BACKEND"] = "pytorch"  # It is read on import.
    import deepxde

    deepxde.config.set_default_float("float64")
    deepxde.config.set_random_seed(seed)
    matrix, values, low, high = workloads.FEW[name]
    matrix = torch.tensor(matrix, dtype=torch.float64)

    def pulled(outputs, theta, weights):
        return torch.autograd.grad(outputs, theta, weights, create_graph=True)[0]

    def fields(theta):
        v = values(torch, theta)
        return [pulled(v, theta, v @ (matrix + sign * matrix.T) / 2) for sign in (1, -1)]

    def equation(theta, shift):
        gradient, skew = fields(theta)
        rows = [deepxde.grad.jacobian(shift, theta, i=i) for i in range(len(matrix))]
        along = torch.stack([(row * gradient).sum(1) for row in rows], 1)
        return list((along - pulled(gradient, theta, shift) - skew).split(1, dim=1))

    box = deepxde.geometry.Hypercube(low, high)
    network = deepxde.nn.FNN([len(matrix), 32, 32, 32, len(matrix)], "tanh", "Glorot normal")
    model = deepxde.Model(deepxde.data.PDE(box, equation, [], num_domain=2048), network)
    begun = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        model.compile("adam", lr=1e-3)
        model.train(iterations=5000)
        deepxde.optimizers.set_LBFGS_options(maxiter=5000)
        model.compile("L-BFGS")
        model.train()
    seconds = time.perf_counter() - begun
    points = np.random.default_rng(seed).uniform(low, high, (4096, len(matrix)))
    skew = fields(torch.tensor(points, requires_grad=True))[1].detach().numpy()
    misses = np.hstack(model.predict(points, operator=equation))
    return seconds, np.linalg.norm(misses) / np.linalg.norm(skew)
