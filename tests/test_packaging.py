import shutil
import zipfile

from tests.support import ROOT, run_python


def test_the_wheel_trains_outside_the_checkout(tmp_path):
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert (site / "keraslite" / "py.typed").exists()

    shutil.copy(ROOT / "train.py", tmp_path)
    script = (
        "import runpy, sys; runpy.run_path('train.py', run_name='__main__');"
        "print(*(sys.modules[name].__file__ for name in ('keraslite', 'keraslite_numpy')))"
    )
    printed = run_python("-c", script, "--epochs", "1", cwd=tmp_path, PYTHONPATH=site).stdout
    assert "Test accuracy" in printed
    assert printed.count(str(site)) == 2


BARE_PLATFORM = """
import os, signal, sys
for name in sys.argv[1:]:
    sys.modules[name] = None
for name in ("fork", "register_at_fork", "sched_getaffinity", "sched_setaffinity", "geteuid",
             "getuid", "fchmod", "killpg", "sysconf"):
    vars(os).pop(name, None)
for name in ("SIGKILL", "SIGHUP", "pthread_sigmask", "pthread_kill", "setitimer"):
    vars(signal).pop(name, None)
import threadpoolctl
select = threadpoolctl.ThreadpoolController.select
threadpoolctl.ThreadpoolController.select = lambda self, **_: select(self, user_api="none")

import numpy as np, keraslite as keras
from keraslite import layers
texts, labels = np.array(["good film", "bad film"] * 32), np.array([1, 0] * 32)
(vectorize := layers.TextVectorization(output_mode="count")).adapt(texts)
model = keras.Sequential([keras.Input((1,), dtype="string"), vectorize, layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy")
model.summary()
callbacks = [keras.callbacks.BackupAndRestore("backup"), keras.callbacks.CSVLogger("log.csv")]
model.fit(texts, labels, epochs=10, callbacks=callbacks, verbose=0)
model.save("model.keras")
print(keras.models.load_model("model.keras").predict(texts[:2], verbose=0).round().tolist())
"""


def test_the_base_install_needs_no_extra_and_nothing_that_only_linux_has(tmp_path):
    """Windows lacks these calls and modules, and on macOS threadpoolctl finds no BLAS."""
    extras = ("jax", "ml_dtypes", "farmhash", "siphash24", "PIL", "pandas", "psutil", "scipy")
    posix = ("fcntl", "resource", "termios", "pwd", "grp")
    printed = run_python("-c", BARE_PLATFORM, *extras, *posix, cwd=tmp_path).stdout
    assert printed.splitlines()[-1] == "[[1.0], [0.0]]"
