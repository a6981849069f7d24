"""Data-parallel PPO under torchrun, over gloo on loopback."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import simbridge
from simbridge.runs.folder import Run

SCRIPT = """
import os, simbridge

rank, observe = int(os.environ["RANK"]), simbridge.PpoAgent.observe_batch

def observe_and_tell(agent, *arguments):
    observe(agent, *arguments)
    if not agent.awaits_update and agent.updates % 5 == 0:
        agent.save(f"rank{rank}-{agent.updates}")
        agent.buffer.closed.observations[:32].tofile(f"seen{rank}")
        if rank == 1 and agent.updates == int(os.environ["DIES_AT"]):
            os._exit(3)

simbridge.PpoAgent.observe_batch = observe_and_tell
simbridge.train("cartpole", steps=204_800, out="run", progress=False)
simbridge.train_seeds("cartpole", [1, 2], steps=1, out="group", progress=False)
"""


@pytest.fixture
def torchrun(python):
    options = "--nnodes", 1, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"
    return lambda ranks, *arguments, **more: python(
        "-m", "torch.distributed.run", *options, "--nproc-per-node", ranks, *arguments, GLOO_SOCKET_IFNAME="lo", **more
    )


def test_two_ranks_learn_with_equal_weights_from_worlds_of_their_own(torchrun, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    torchrun(2, "job.py", DIES_AT="0")
    first, second = (load_file(tmp_path / f"rank{rank}-25") for rank in (0, 1))
    shared = [name for name in first if name.startswith(("policy/learnt", "optimizer"))]
    assert len(shared) == 17
    assert all(np.array_equal(first[name], second[name]) for name in shared)
    assert first["policy/learnt/observations.moments"][0, 0] == Run(tmp_path / "run").rows()[-1]["steps"] == 204_800
    assert (tmp_path / "seen0").read_bytes() != (tmp_path / "seen1").read_bytes()
    assert simbridge.evaluate(tmp_path / "run", episodes=100)["mean_return"] >= 475


def test_a_rank_that_dies_ends_the_job_which_resumes_on_other_numbers_of_ranks(torchrun, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    failed = torchrun(2, "job.py", DIES_AT="5", check=False)
    assert failed.returncode != 0
    assert "Rank 0 lost touch with another rank" in failed.stderr
    assert Run(tmp_path / "run").checkpoints()[-1].name.endswith("040960")
    result = json.loads(torchrun(3, "-m", "simbridge", "train", "--resume", "run", "--steps", 100_000, "--json").stdout)
    assert result["steps"] == 40_960 + 5 * 3 * 4096
    simbridge.resume(tmp_path / "run", steps=200_000, progress=False)
    assert (np.diff(simbridge.load_metrics(tmp_path / "run")["steps"]) > 0).all()
    assert simbridge.evaluate(tmp_path / "run", episodes=100)["mean_return"] > 400


def test_a_job_that_torchrun_starts_again_goes_on_with_its_run(torchrun, tmp_path):
    dies_once = SCRIPT.replace('int(os.environ["DIES_AT"])', '5 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"')
    (tmp_path / "job.py").write_text(dies_once.replace("204_800", "81_920"))
    torchrun(2, "--max-restarts", 1, "job.py")
    assert simbridge.load_metrics(tmp_path / "run")["steps"].tolist() == list(range(8192, 81_921, 8192))
    assert "exists already" in torchrun(1, "--max-restarts", 1, "job.py", check=False).stderr


def test_the_rank_that_holds_the_run_leads_whatever_its_number(torchrun, tmp_path):
    (tmp_path / "0").mkdir()
    simbridge.train("cartpole", steps=1, out=tmp_path / "1/run", progress=False)
    script = 'import os, simbridge; os.chdir(os.environ["RANK"]); simbridge.resume("run", steps=20_000)'
    (tmp_path / "job.py").write_text(script)
    torchrun(2, "job.py")
    assert Run(tmp_path / "1/run").rows()[-1]["steps"] == 4096 + 2 * 8192
