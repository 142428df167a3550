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
