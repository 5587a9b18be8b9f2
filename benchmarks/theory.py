"""The bias-variance-covariance decomposition and the closed-form path, against NumPy."""

import numpy as np

STRENGTHS = np.append(1 - np.geomspace(1, 1e-3, 99), 1)


def outputs():
    f = np.random.default_rng(0).standard_normal((50, 100, 10_000), np.float32)
    return f + f[:, :1], f[0, 0]


def covariance_by_ncjax():
    import jax

    from ncjax import bias_variance_covariance

    f, d = jax.device_put(outputs())
    return lambda: float(bias_variance_covariance(f, d).covariance.mean()), 1


def covariance_by_numpy():
    f, d = outputs()
    n_trials, n_members, _ = f.shape

    def mean_products(a):
        """E aᵢaⱼ at each point, as its mean on the diagonal and off it."""
        a = np.ascontiguousarray(a.transpose(2, 1, 0))
        products = a @ a.mT / n_trials
        diagonal = np.trace(products, axis1=1, axis2=2)
        return diagonal / n_members, (products.sum((1, 2)) - diagonal) / (n_members * (n_members - 1))

    def call():
        ensembles, grand_mean = f.mean(1), f.mean((0, 1))
        terms = {
            "error": ((ensembles - d) ** 2).mean(0),
            "bias_squared": (grand_mean - d) ** 2,
            "variance and covariance": mean_products(f - f.mean(0)),
            "omega": ((f - grand_mean) ** 2).mean((0, 1)),
            "ambiguity": ((f - ensembles[:, None]) ** 2).mean((0, 1)),
            "average_error": ((f - d) ** 2).mean((0, 1)),
        }
        return float(terms["variance and covariance"][1].mean())

    return call, 1


def features():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10_000, 8))
    return np.cos(x @ rng.normal(size=(100, 8, 10)) + rng.uniform(0, 7, (100, 1, 10))), np.sin(x[:, 0]) + x[:, 1]


def single_solve():
    from scipy import linalg

    f, y = features()

    def call(lam=STRENGTHS[50]):
        phi = f.swapaxes(0, 1).reshape(len(y), -1)
        gram = phi.T @ phi
        blocks = gram * np.kron(np.eye(len(f)), np.ones((f.shape[2],) * 2))
        beta = linalg.solve(len(f) * (1 - lam) * blocks + lam * gram, phi.T @ y, assume_a="pos")
        return np.mean((phi @ beta - y) ** 2)

    return call, 1


def path(leave_one_out):
    from ncjax import linear_path

    f, y = features()
    return lambda: linear_path(f, y, STRENGTHS, leave_one_out=leave_one_out).training_loss[50], 1
