import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import mgbcore as mg
from mgbcore._ext.cpu import simd
from mgbcore.backends.threads import cpu_quotas
from tests.support import assert_same, needs_openmp, run_python

REPORT = "import mgbcore as mg; print(mg.get_num_threads())"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's view of the process")


def test_a_block_limits_its_own_thread_only():
    before = mg.get_num_threads()
    with mg.num_threads(5), ThreadPoolExecutor(1) as pool:
        assert (mg.get_num_threads(), pool.submit(mg.get_num_threads).result()) == (5, before)
    assert mg.get_num_threads() == before


def test_the_setting_reaches_every_thread():
    before = mg.get_num_threads()
    mg.set_num_threads(7)
    try:
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(mg.get_num_threads).result() == 7
    finally:
        mg.set_num_threads(before)


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]
)
def test_bad_counts(count, error):
    with pytest.raises(error):
        mg.set_num_threads(count)


@pytest.mark.parametrize("user_api", [None, "openmp"])
def test_threadpoolctl(user_api):
    with mg.num_threads(4):
        with threadpoolctl.threadpool_limits(2, user_api):
            assert mg.get_num_threads() == 2
        assert mg.get_num_threads() == 4


@needs_openmp
@on_linux
def test_the_default_follows_the_environment():
    assert run_python(REPORT, OMP_NUM_THREADS="3,1") == "3"
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run_python(pin + REPORT) == "1"


@needs_openmp
@on_linux
def test_threads_start_only_for_large_work():
    printed = run_python(
        """
import os, mgbcore as mg
before = len(os.listdir("/proc/self/task"))
for size in (1000, 10**7):
    mg.ones(size) + 1
    print(len(os.listdir("/proc/self/task")) - before)
""",
        OMP_NUM_THREADS="3",
    )
    assert printed.split() == ["0", "2"]


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, [3]),
        ("0::/", {"cpu.max": "50000 100000"}, [1]),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [2],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_container_quotas(tmp_path, membership, files, quotas):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cpu_quotas(tmp_path)) == quotas


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_parallel_kernels():
    array = np.arange(1500 * 1400, dtype=np.float32).reshape(1500, 1400)

    def work():
        with mg.num_threads(4):
            assert_same(mg.ascontiguous(array.T), array.T)

    work()
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    work()


def test_show_config(capsys):
    with mg.num_threads(3):
        mg.show_config()
    printed = capsys.readouterr().out
    assert "threads: 3" in printed
    assert f"instruction set: {simd.current_level()}" in printed


def test_show_config_in_a_build_that_is_not_installed(capsys, monkeypatch):
    monkeypatch.setattr("importlib.metadata.Distribution.discover", lambda **_: iter(()))
    mg.show_config()
    assert "mgbcore (not installed), NumPy" in capsys.readouterr().out


def test_the_environment_lowers_the_instruction_set():
    printed = run_python("import mgbcore as mg; mg.show_config()", MGBCORE_SIMD="baseline")
    assert "instruction set: baseline" in printed


def test_importing_stays_light():
    code = "import sys, mgbcore; print({'scipy', 'torch', 'cupy', 'ml_dtypes'} & set(sys.modules))"
    assert run_python(code) == "set()"
