import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simbridge.jit.tasks import Routine, TaskKernel
from simbridge.jit.threads import Shared, crew_for, share_of


@Shared
def count_part(part, parts, counts, unlucky):
    start, stop = share_of(len(counts), part, parts)
    for place in range(start, stop):
        counts[place] += 1
    if part == unlucky:
        raise ValueError
    return 0


@TaskKernel
def count_all(crew, counts, unlucky):
    return count_part(crew, (counts, unlucky))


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
            count_all.call(crew_for(parts), counts, -1)
            if turn % 500 == 0:
                time.sleep(0.02)
        return set(counts.tolist())

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(count, [2, 3, 4])) == [{3000}] * 3


def test_an_error_in_one_part_reaches_the_caller_after_all_finish():
    counts = np.zeros(9, np.int64)
    with pytest.raises(RuntimeError):
        count_all.call(crew_for(3), counts, 1)
    assert counts.tolist() == [1] * 9


def test_a_routine_ends_with_the_first_round_that_needs_python():
    first, second, heard = np.zeros(1, np.int64), np.zeros(1, np.int64), []
    tasks = [
        count_to.bind((first, 5), lambda status: heard.append((status, first.item(), second.item()))),
        count_to.bind((second, 0), heard.append),
    ]
    assert [Routine(tasks).run(rounds) for rounds in (3, 100, 100)] == [3, 2, 100]
    assert (heard, first.item(), second.item()) == ([(7, 5, 4)], 105, 105)
    assert Routine([tasks[0], lambda: heard.append("python"), tasks[1]]).run(100) == 1
    assert (heard[1:], first.item(), second.item()) == (["python"], 106, 106)
