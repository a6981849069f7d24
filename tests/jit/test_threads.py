import math
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simbridge.jit import supersteps, threads
from simbridge.jit.quota import cpu_quota
from simbridge.jit.tasks import TaskKernel, TaskList
from simbridge.jit.threads import Shared, share_of, workers_for


@Shared
def count_part(part, parts, counts, unlucky):
    start, stop = share_of(len(counts), part, parts)
    for place in range(start, stop):
        counts[place] += 1
    if part == unlucky:
        raise ValueError
    return 0


@TaskKernel
def count_all(workers, counts, unlucky):
    return count_part(workers, (counts, unlucky))


@TaskKernel
def count_to(counter, alarm):
    counter[0] += 1
    return 7 if counter[0] == alarm else 0


def test_shares_cover_everything_once():
    assert [share_of(130, part, 2, 64) for part in range(2)] == [(0, 64), (64, 130)]
    assert sum(stop - start for start, stop in (share_of(3, part, 8, 64) for part in range(8))) == 3


def test_every_part_is_done_once_while_callers_compete_for_threads_that_may_be_asleep():
    def count(parts):
        counts = np.zeros(5000, np.int64)
        for turn in range(3000):
            count_all.call(workers_for(parts), counts, -1)
            if turn % 500 == 0:
                time.sleep(0.02)
        return set(counts.tolist())

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(count, [2, 3, 4])) == [{3000}] * 3


def test_an_error_in_one_part_reaches_the_caller_after_all_finish():
    counts = np.zeros(9, np.int64)
    with pytest.raises(RuntimeError):
        count_all.call(workers_for(3), counts, 1)
    assert counts.tolist() == [1] * 9


def test_a_task_list_ends_with_the_first_round_that_needs_python():
    first, second, heard = np.zeros(1, np.int64), np.zeros(1, np.int64), []
    tasks = [
        count_to.task(lambda: (first, 5), lambda status: heard.append((status, first.item(), second.item()))),
        count_to.task(lambda: (second, 0), heard.append),
    ]
    assert [TaskList(tasks).run(rounds) for rounds in (3, 100, 100)] == [3, 2, 100]
    assert (heard, first.item(), second.item()) == ([(7, 5, 4)], 105, 105)
    assert TaskList([tasks[0], lambda: heard.append("python"), tasks[1]]).run(100) == 1
    assert (heard[1:], first.item(), second.item()) == (["python"], 106, 106)


@supersteps.shared
def count_in_supersteps(thread, parts, progress, counts, unlucky):
    for superstep in range(len(counts)):
        for turn in range(parts):
            part = supersteps.claim(progress, superstep, (thread + turn) % parts)
            if part >= 0:
                if superstep == 500 and part == unlucky:
                    raise ValueError
                counts[superstep, part] += 1
                supersteps.finish(progress)
        if not supersteps.wait(progress, superstep):
            break
    return 0


@TaskKernel
def count_supersteps(workers, progress, counts, unlucky):
    return count_in_supersteps(workers, (progress, counts, unlucky))


@pytest.mark.parametrize("unlucky", range(3))
def test_an_error_in_one_superstep_releases_the_threads_that_wait_for_it(unlucky):
    counts = np.zeros((600, 3), np.int64)
    with pytest.raises(RuntimeError):
        count_supersteps.call(workers_for(3), supersteps.new_progress(3), counts, unlucky)
    assert counts[:500].all()
    assert not counts[501:].any()
    count_supersteps.call(workers_for(3), supersteps.new_progress(3), counts, -1)
    assert counts[501:].tolist() == [[1, 1, 1]] * 99


def version_1(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": f"{microseconds}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pods/mine\n", {"pods/cpu.max": "100000 50000\n", "pods/mine/cpu.max": "800000 100000\n"}, 2),
        ("5:memory:/other\n4:cpu,cpuacct:/docker/mine\n0::/\n", version_1("cpu,cpuacct", 300_000), 3),
        ("4:cpu:/job\n", version_1("cpu", -1) | version_1("cpu/job", 50_000), 0.5),
        ("4:cpu:/\n3:cpuset:/job\n", version_1("cpu", -1) | version_1("cpu/job", 50_000), math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_cpu_quota_is_the_tightest_of_the_groups_that_hold_the_process(groups, files, cores, tmp_path):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    assert cpu_quota(tmp_path) == cores


@pytest.mark.parametrize(("quota", "count"), [(0.2, 1), (2.5, 3), (100, 64), (math.inf, 64)])
def test_the_default_thread_count_keeps_within_the_quota(quota, count, monkeypatch):
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(threads, "cpu_quota", lambda: quota)
    assert (threads.thread_count(None), threads.thread_count(7)) == (count, 7)
