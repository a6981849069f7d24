"""Prints one library's steps a second on one workload: `contenders.py LIBRARY WORKLOAD`, in that library's Python."""

import importlib
import os
import sys
import tempfile
import warnings

from workloads import PPO, SIM_WORLDS, rate


def simbridge(workload):
    import numpy as np

    import simbridge

    if workload.startswith("sim-"):
        name = workload.removeprefix("sim-")
        game = getattr(importlib.import_module(f"simbridge_games.{name}"), name)
        settings = {"period": 1} if name == "breakout" else {}  # a decision and an observation at every tick
        worlds = simbridge.Worlds(game, SIM_WORLDS, settings=settings, threads=1)
        port = worlds.port()
        actions = np.random.randint(port.action_mapper.spec.choices, size=(256, *port.actions.shape)).astype(np.float32)
        return rate(lambda: len([worlds.step(row) for row in actions]) * SIM_WORLDS)

    work = PPO[workload]._asdict()
    config = {
        "num_envs": work.pop("worlds"),
        "network": {key: work.pop(key) for key in ("hidden", "activation", "shared")},
        "ppo": work,
    }
    with tempfile.TemporaryDirectory() as folder:
        return simbridge.train("cartpole", seconds=3, config=config, out=folder, progress=False).steps_per_second


def sb3(workload):
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(2 if workload == "ppo-wide" else 1)
    work = PPO[workload]
    env, chunk = make_vec_env("CartPole-v1", work.worlds), work.worlds * work.n_steps
    model = stable_baselines3.PPO(
        "MlpPolicy", env, n_steps=work.n_steps, batch_size=work.batch_size, n_epochs=work.n_epochs
    )
    return rate(lambda: model.learn(chunk, reset_num_timesteps=False) and chunk)


def jax(workload):
    import jax
    import rejax

    work, steps = PPO[workload], 327_680
    algorithm = rejax.PPO.create(
        env="CartPole-v1",
        num_envs=work.worlds,
        num_steps=work.n_steps,
        num_epochs=work.n_epochs,
        num_minibatches=work.worlds * work.n_steps // work.batch_size,
        agent_kwargs={"activation": "tanh"},
        total_timesteps=steps,
        eval_freq=steps,
        skip_initial_evaluation=True,
    )
    train = jax.jit(algorithm.replace(eval_callback=lambda *_: ()).train)
    return rate(lambda: jax.block_until_ready(train(jax.random.PRNGKey(0))) and steps)


def puffer(workload):
    import numpy as np

    if workload.startswith("sim-"):
        name = workload.removeprefix("sim-")
        game = getattr(importlib.import_module(f"pufferlib.ocean.{name}.{name}"), name.title())
        env = game(num_envs=SIM_WORLDS, **({} if name == "cartpole" else {"frameskip": 1}))
        env.reset()
        actions = np.random.randint(env.single_action_space.n, size=(256, SIM_WORLDS)).astype(env.actions.dtype)
        return rate(lambda: sum(bool(env.step(row)) for row in actions) * SIM_WORLDS)

    from pufferlib import pufferl

    pufferl.ADVANTAGE_CUDA = False
    pufferl.PuffeRL.print_dashboard = pufferl.PuffeRL.save_checkpoint = lambda *_, **__: None
    del sys.argv[1:]
    args = pufferl.load_config("puffer_cartpole")
    args.update(rnn_name=None, vec={"backend": "PufferEnv", "num_envs": 1})
    batch_size = PPO[workload].batch_size
    args["train"].update(device="cpu", optimizer="adam", learning_rate=3e-3, minibatch_size=batch_size, use_rnn=False)
    env = pufferl.load_env("puffer_cartpole", args)
    trainer = pufferl.PuffeRL({**args["train"], "env": "puffer_cartpole"}, env, pufferl.load_policy(args, env))

    def work():
        before = trainer.global_step
        trainer.evaluate()
        trainer.train()
        return trainer.global_step - before

    return rate(work)


if __name__ == "__main__":
    library, workload = sys.argv[1:]
    warnings.simplefilter("ignore")
    print(round(globals()[library](workload)), flush=True)
    os._exit(0)  # PufferLib leaves a monitor thread running
