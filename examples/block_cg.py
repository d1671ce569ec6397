"""Solves A X = B by block conjugate gradients, and differentiates X with respect to A.

The iteration is a lax.while_loop, which has no reverse derivative. lax.custom_linear_solve gives
it one: a second solve, and then a gradient at the entries of A alone.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax import lax

import jax_sparse_rocm as jsr

SIDE, COLUMNS, TOLERANCE = 24, 8, 1e-6


def block_cg(matvec, b):
    """All columns share their search directions, which are kept orthonormal."""

    def unfinished(state):
        steps, _, residual, _ = state
        return (steps < len(b)) & (jnp.linalg.norm(residual) > TOLERANCE * jnp.linalg.norm(b))

    def step(state):
        steps, x, residual, directions = state
        p = jnp.linalg.qr(directions).Q
        ap = matvec(p)
        curvature = p.T @ ap
        length = jnp.linalg.solve(curvature, p.T @ residual)
        x, residual = x + p @ length, residual - ap @ length
        return steps + 1, x, residual, residual - p @ jnp.linalg.solve(curvature, ap.T @ residual)

    return lax.while_loop(unfinished, step, (0, jnp.zeros_like(b), b, b))[1]


def solve(a, b):
    """For a symmetric positive definite `a`."""
    return lax.custom_linear_solve(lambda x: a @ x, b, block_cg, symmetric=True)


def main():
    jax.config.update("jax_default_matmul_precision", "highest")  # for a GPU's dense products
    line = sp.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    a = jsr.CSR.from_scipy_sparse(sp.kronsum(line, line))
    b = jnp.asarray(np.random.default_rng(0).normal(size=(SIDE**2, COLUMNS)))

    def energy(values):
        return (solve(a.with_data(values), b) ** 2).sum()

    value, gradient = jax.jit(jax.value_and_grad(energy))(a.data)
    print(f"{a}, {COLUMNS} right-hand sides: |X|^2 = {value:.1f}")

    dense = a.to_scipy_sparse().toarray().astype(np.float64)
    x = np.linalg.solve(dense, b)
    exact = (-2 * np.linalg.solve(dense, x) @ x.T)[a.coords]
    print(f"relative error of the gradient: {abs(gradient - exact).max() / abs(exact).max():.1e}")


if __name__ == "__main__":
    main()
