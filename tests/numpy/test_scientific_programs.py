"""Programs as scientists type them obey the three laws, and SciPy takes their derivatives.

Each maps a vector of parameters to a number. Those that fill arrays of their own use `xp`, which is
what `np` is after `import fxforms.numpy as np`; the others use NumPy as it is.
"""

import numpy as np
import pytest
from scipy import integrate, optimize, special

import fxforms as fx
import fxforms.numpy as xp
from fxforms.testing import check_grads, check_vmap

PROGRAMS = {}
RNG = np.random.default_rng(0)
TIMES = np.linspace(0.0, 3.0, 8)
OBSERVED = np.sin(2 * TIMES) + 0.1 * RNG.normal(size=8)


def program(*typical_parameters):
    def register(f):
        PROGRAMS[f] = np.array(typical_parameters)
        return f

    return register


@program(0.2, 0.4, 0.6)
def heat_stencil(p):
    alpha, x0, y0 = p
    x, y = np.meshgrid(np.linspace(0, 1, 8), np.linspace(0, 1, 7))
    u = np.exp(-20 * ((x - x0) ** 2 + (y - y0) ** 2))
    for _ in range(4):
        u[1:-1, 1:-1] += alpha * (
            u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        )
        u[0, :] = u[-1, :] = 0
        u[:, 0] = u[:, 1]
    return np.sum(u**2)


def predator_prey(t, state, p):
    prey, predators = state
    return np.array(
        [p[0] * prey - p[1] * prey * predators, p[2] * prey * predators - p[3] * predators]
    )


@program(1.5, 1.0, 1.0, 3.0)
def runge_kutta(p):
    y, h = np.array([1.0, 1.0]), 0.1
    for step in range(3):
        t = step * h
        k1 = predator_prey(t, y, p)
        k2 = predator_prey(t + h / 2, y + h / 2 * k1, p)
        k3 = predator_prey(t + h / 2, y + h / 2 * k2, p)
        k4 = predator_prey(t + h, y + h * k3, p)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return y[0] * y[1]


@program(0.3, 0.2, 0.4)
def kalman_filter(p):
    q, r, dt = p
    F = xp.array([[1, dt], [0, 1]])
    Q = q**2 * xp.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]])
    H, R = xp.array([[1.0, 0.0]]), xp.atleast_2d(r**2)
    x, P = xp.zeros(2), xp.eye(2)
    log_likelihood = 0
    for z in OBSERVED[:4]:
        x = F.dot(x)
        P = F @ P @ F.T + Q
        innovation = z - H @ x
        S = H @ P @ H.T + R
        K = P @ H.T @ xp.linalg.inv(S)
        x += K @ innovation
        P -= K @ H @ P
        log_likelihood -= 0.5 * (
            innovation @ xp.linalg.solve(S, innovation) + xp.log(xp.linalg.det(S))
        )
    return log_likelihood


@program(1.0, 2.0, 1.5, 0.7, 0.45, 0.55)
def finite_elements(p):
    nodes = xp.array([[0, 0], [1, 0], [1, 1], [0, 1], p[4:]])
    K, load = xp.zeros((5, 5)), xp.zeros(5)
    for conductivity, triangle in zip(
        p[:4], [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4]], strict=True
    ):
        corners = xp.column_stack([xp.ones(3), nodes[triangle]])
        area = abs(xp.linalg.det(corners)) / 2
        B = xp.linalg.inv(corners)[1:]
        K[xp.ix_(triangle, triangle)] += conductivity * area * B.T @ B
        xp.add.at(load, triangle, area / 3)
    free = xp.setdiff1d(xp.arange(5), [0, 3])
    u = xp.zeros(5)
    u[free] = xp.linalg.solve(K[free][:, free], load[free])
    return load @ u


@program(0.1, -0.3, -1.5)
def gaussian_process(p):
    amplitude, length, noise = np.exp(p)
    K = amplitude**2 * np.exp(-0.5 * np.subtract.outer(TIMES, TIMES) ** 2 / length**2)
    K[np.diag_indices_from(K)] += noise**2
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, OBSERVED))
    return 0.5 * OBSERVED @ alpha + np.sum(np.log(np.diag(L))) + 4 * np.log(2 * np.pi)


@program(0.1, 1.0, 0.3)
def spectral_burgers(p):
    viscosity, a, b = p
    x = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    k = np.fft.rfftfreq(16, 1 / 16)
    u_hat = np.fft.rfft(a * np.sin(x) + b * np.cos(2 * x))
    for _ in range(3):
        flux = np.fft.rfft(np.fft.irfft(u_hat) ** 2 / 2)
        flux[k > 5] = 0
        u_hat = (u_hat - 0.05j * k * flux) * np.exp(-0.05 * viscosity * k**2)
    return np.trapezoid(np.gradient(np.fft.irfft(u_hat), x) ** 2, x)


@program(0.0, 0.1, 0.1, 1.1, 0.1, 0.2, 0.4, 1.0, 0.1, 0.5, 0.4, 1.0)
def lennard_jones(p):
    positions = p.reshape(-1, 3)
    separations = positions[:, None] - positions[None, :]
    separations -= 5.0 * np.round(separations / 5.0)
    r2 = np.einsum("ijk,ijk->ij", separations, separations)
    np.fill_diagonal(r2, np.inf)
    energies = 4 * (r2**-6 - r2**-3)
    energies[r2 > 6.25] = 0
    normal = np.cross(positions[1] - positions[0], positions[2] - positions[0])
    return np.triu(energies).sum() + np.linalg.norm(normal)


@program(1.0, 0.3, 0.2)
def schroedinger(p):
    x, dx = np.linspace(-3, 3, 12, retstep=True)
    potential = np.polyval([p[2], 0, p[0], p[1], 0], x)
    hopping = np.full(11, -0.5 / dx**2)
    H = np.diag(1 / dx**2 + potential) + np.diag(hopping, 1) + np.diag(hopping, -1)
    energies, states = np.linalg.eigh(H)
    return energies[1] - energies[0] + np.vdot(states[:, 0], x * states[:, 0])


@program(0.5, -0.2, 0.1, 0.8, -0.7, 0.6)
def hidden_markov_model(p):
    log_transition = p[:4].reshape(2, 2)
    log_transition = log_transition - np.logaddexp.reduce(log_transition, axis=1, keepdims=True)
    log_emission = -0.5 * (OBSERVED[:, None] - p[4:]) ** 2
    forward = np.empty_like(log_emission)
    forward[0] = np.log(0.5) + log_emission[0]
    for t in range(1, 5):
        forward[t] = np.logaddexp.reduce(forward[t - 1][:, None] + log_transition) + log_emission[t]
    return np.logaddexp(*forward[4])


@program(1.0, 0.5, 0.1)
def upwind_finite_volumes(p):
    centres = (np.arange(10) + 0.5) / 10
    u = p[0] * np.sin(2 * np.pi * centres + p[2]) + p[1] * centres
    for _ in range(2):
        left, right = u - np.roll(u, 1), np.roll(u, -1) - u
        slope = np.where(left * right > 0, np.sign(left) * np.minimum(abs(left), abs(right)), 0.0)
        face = np.pad(u + slope / 2, (1, 0), mode="wrap")
        u -= 0.4 * np.diff(face)
    return np.var(u) + np.max(u)


@program(0.13, 1.07, 0.5)
def robust_calibration(p):
    shift, gain, width = p
    kernel = np.exp(-0.5 * (np.arange(-2, 3) / width) ** 2)
    kernel /= kernel.sum()
    model = np.convolve(np.sin(2 * TIMES), kernel, mode="same")
    readings = np.where(np.arange(8) == 3, np.nan, OBSERVED)
    residuals = readings - gain * np.interp(TIMES + shift, TIMES, model)
    return np.nanmedian(np.abs(residuals)) + np.nanpercentile(residuals, 80) + np.nanstd(residuals)


@program(100.0, 0.25, 0.03)
def binomial_option(p):
    spot, volatility, rate = p
    steps, dt, strike = 6, 1 / 6, 104.0
    up = np.exp(volatility * np.sqrt(dt))
    q = (np.exp(rate * dt) - 1 / up) / (up - 1 / up)
    value = np.maximum(strike - spot * up ** np.arange(-steps, steps + 1, 2), 0)
    for n in range(steps - 1, -1, -1):
        value[: n + 1] = np.exp(-rate * dt) * (q * value[1 : n + 2] + (1 - q) * value[: n + 1])
        exercise = strike - spot * up ** np.arange(-n, n + 1, 2)
        np.maximum(value[: n + 1], exercise, out=value[: n + 1])
    return value[0]


@program(0.3, 1.1, -0.6)
def quantum_circuit(p):
    def rotation(angle):
        c, s = xp.cos(angle / 2), xp.sin(angle / 2)
        return xp.array([[c, -1j * s], [-1j * s, c]])

    state = xp.zeros(4, dtype=complex)
    state[0] = 1
    state = xp.kron(rotation(p[0]), rotation(p[1])) @ state
    state[[2, 3]] = state[[3, 2]]
    state = xp.kron(rotation(p[2]), xp.eye(2)) @ state
    density = xp.outer(state, state.conj())
    return xp.trace(density @ xp.diag([1, -2, -1, 3])).real


@program(0.11, 0.37, 0.52, 0.93)
def particle_in_cell(p):
    cells = 6
    where = (p % 1.0) * cells
    cell = np.floor(where).astype(int)
    share = where - cell
    density = np.zeros_like(p, shape=cells)
    np.add.at(density, cell, 1 - share)
    np.add.at(density, (cell + 1) % cells, share)
    field = np.cumsum(density - density.mean())
    return np.sum(field[cell] * share) + field @ field


@program(0.4, -0.3, 1.5)
def negative_binomial_regression(p):
    counts = np.array([0, 2, 1, 4, 3, 0, 7, 2])
    mean, size = np.exp(np.vander(TIMES, 2) @ p[:2]), p[2]
    terms = special.gammaln(counts + size) - special.gammaln(size)
    terms += special.xlogy(size, size / (size + mean)) + special.xlogy(counts, mean / (size + mean))
    return -np.average(terms, weights=1 + TIMES)


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_the_three_laws(f):
    typical = PROGRAMS[f]
    batch = typical * np.random.default_rng(1).uniform(0.95, 1.05, (3, len(typical)))
    values, gradients = map(np.array, zip(*map(fx.value_and_grad(f), batch), strict=True))
    np.testing.assert_allclose(values, [f(p) for p in batch], rtol=1e-12)
    check_grads(f, [batch[0]], order=1)
    check_vmap(fx.grad(f), [batch])
    compiled = fx.jit(fx.vmap(fx.grad(f)))(batch)
    np.testing.assert_allclose(compiled, gradients, rtol=1e-9, atol=1e-11)


def rosenbrock(x):
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize("wrap", [lambda f: f, fx.jit], ids=["eager", "compiled"])
class TestSciPy:
    @pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "SLSQP"])
    def test_minimize_takes_a_value_and_gradient(self, wrap, method):
        objective = wrap(fx.value_and_grad(rosenbrock))
        result = optimize.minimize(objective, np.zeros(3), jac=True, method=method, tol=1e-12)
        np.testing.assert_allclose(result.x, 1, atol=1e-5)

    def test_minimize_takes_a_hessian_or_its_products(self, wrap):
        start, gradient = np.zeros(3), wrap(fx.grad(rosenbrock))
        hessian = wrap(fx.hessian(rosenbrock))
        product = wrap(lambda x, v: fx.hvp(rosenbrock, (x,), (v,))[0])
        np.testing.assert_allclose(hessian(start + 0.5), optimize.rosen_hess(start + 0.5))
        for options in (
            {"method": "trust-exact", "hess": hessian},
            {"method": "trust-ncg", "hessp": product},
        ):
            result = optimize.minimize(rosenbrock, start, jac=gradient, tol=1e-9, **options)
            np.testing.assert_allclose(result.x, 1, atol=1e-7)

    def test_least_squares_takes_a_jacobian(self, wrap):
        def residuals(p):
            return p[0] * np.exp(-p[1] * TIMES) - 2 * np.exp(-0.7 * TIMES)

        result = optimize.least_squares(residuals, [1.0, 1.0], wrap(fx.jacfwd(residuals)))
        np.testing.assert_allclose(result.x, [2, 0.7], rtol=1e-7)

    @pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
    def test_solve_ivp_takes_a_jacobian(self, wrap, method):
        def van_der_pol(t, y, mu):
            return np.array([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]])

        def by_hand(t, y, mu):
            return np.array([[0, 1], [-2 * mu * y[0] * y[1] - 1, mu * (1 - y[0] ** 2)]])

        found, expected = (
            integrate.solve_ivp(f, (0, 10), [2.0, 0.0], method, args=(1000.0,), jac=jacobian)
            for f, jacobian in (
                (wrap(van_der_pol), wrap(fx.jacrev(van_der_pol, argnums=1))),
                (van_der_pol, by_hand),
            )
        )
        assert found.success
        assert found.njev == expected.njev > 0
        np.testing.assert_allclose(found.y[:, -1], expected.y[:, -1], rtol=1e-8)
