import threading

import pytest

from manywheel.threads import Workers, run_all, usable_cores


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({}, 8),
    ],
)
def test_a_container_quota_limits_the_threads(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("count", [0, 1, 20])
def test_results_come_in_the_order_of_the_items(threads, count):
    assert run_all(str, range(count), threads) == [str(number) for number in range(count)]


def test_a_failure_tells_running_work_to_stop():
    stop, started, stopped = threading.Event(), threading.Event(), []

    def work(item):
        if item == "fails":
            started.wait(60)
            raise ValueError(item)
        started.set()
        stopped.append(stop.wait(60))

    with pytest.raises(ValueError, match="fails"):
        run_all(work, ["waits", "fails"], 2, stop)
    assert stopped == [True]


def test_closing_the_pool_ends_a_read_ahead_that_its_task_abandoned():
    before = set(threading.enumerate())
    with Workers(2) as workers:
        abandoned = workers.paced(range(100), share=1)
        assert workers.submit(next, abandoned).result() == 0
    assert set(threading.enumerate()) <= before
