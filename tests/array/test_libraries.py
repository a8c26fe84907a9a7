"""Libraries that know nothing of hal take and return its tensors, with NumPy's answers."""

from processes import run_script

# SciPy reads its setting when it is imported, so this needs a process of its own.
SCRIPT = """
import einops.array_api as einops, numpy as np, sklearn
from scipy import fft, special, stats
from sklearn import decomposition, linear_model, metrics, preprocessing

import hal

sklearn.set_config(array_api_dispatch=True)
x = np.random.default_rng(0).normal(size=(40, 6))
given = {"x": x, "y": x @ np.arange(6.0) + 1, "label": (x[:, 0] > 0).astype(int)}
tensors = {name: hal.device().tensor(one) for name, one in given.items()}
for line in LINES:
    ours = eval(line, globals(), tensors)
    assert isinstance(ours, float if line.startswith("metrics") else hal.Tensor), line
    np.testing.assert_allclose(ours, eval(line, globals(), given), atol=1e-9, err_msg=line)
print(len(LINES))
"""
LINES = [
    "einops.rearrange(x, '(a b) c -> b (a c)', a=4)",
    "einops.reduce(x, '(a b) c -> a', 'max', a=4)",
    "special.logsumexp(x, axis=1)",
    "special.erf(x)",
    "stats.zscore(x)",
    "stats.rankdata(y)",
    "fft.dct(x)",
    "preprocessing.StandardScaler().fit_transform(x)",
    "preprocessing.MinMaxScaler().fit_transform(x)",
    "decomposition.PCA(3, svd_solver='full').fit_transform(x)",
    "linear_model.Ridge(solver='svd').fit(x, y).predict(x)",
    "metrics.r2_score(y, y * 1.1)",
    "metrics.log_loss(label, special.expit(y))",
]


def test_einops_scipy_and_scikit_learn(tmp_path):
    script = f"LINES = {LINES!r}{SCRIPT}"
    assert run_script(tmp_path, script, SCIPY_ARRAY_API="1", HAL_DEVICE="cpu") == str(len(LINES))
