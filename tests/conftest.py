import os

import pytest

os.environ["MPLBACKEND"] = "agg"
os.environ["OMP_NUM_THREADS"] = "1"

# --doctest-modules would import these a second time, and so register their classes twice.
collect_ignore_glob = ["*helpers.py"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
