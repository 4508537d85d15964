import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from thali.numerics import threads
from thali.numerics.threads import Workers, one_blas_thread


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "10000 100000\n"}, 1),
        ({"cpu.max": "9000000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "50000\n"}, 4),
    ],
)
def test_a_containers_quota_limits_the_threads(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    assert Workers(None).count == cores


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def three_blas_threads():
    if not blas_threads():
        pytest.skip("threadpoolctl cannot control this BLAS")
    with ThreadPoolExecutor(1) as pool:  # a thread that ends gives up its control of the limit
        limit = pool.submit(threadpool_limits, 3, "blas").result()
    yield
    with ThreadPoolExecutor(1) as pool:
        pool.submit(limit.restore_original_limits).result()


@pytest.mark.parametrize("first_to_leave", [0, 1])
def test_blas_keeps_one_thread_until_the_last_of_two_fits_ends(three_blas_threads, first_to_leave):
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        fits = [(one, one_blas_thread()), (other, one_blas_thread())]
        for thread, block in fits:
            thread.submit(block.__enter__).result()
        for thread, block in (fits[first_to_leave], fits[1 - first_to_leave]):
            assert thread.submit(blas_threads).result() == {1}
            thread.submit(block.__exit__, None, None, None).result()
        assert blas_threads() == {3}


def test_a_callers_own_limit_is_back_after_a_fit_that_fails(three_blas_threads):
    with threadpool_limits(2, "blas"):
        with pytest.raises(KeyError), one_blas_thread():
            assert blas_threads() == {1}
            raise KeyError
        assert blas_threads() == {2}
    assert blas_threads() == {3}
