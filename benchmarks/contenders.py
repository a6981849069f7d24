"""Prints one library's steps a second on one workload: `contenders.py LIBRARY WORKLOAD`, in that library's Python."""

import importlib
import os
import sys
import tempfile
import warnings

from workloads import NO_EVALUATION, OFF_POLICY, PPO, REPLAY_BATCH, SIM_WORLDS, ppo_settings, rate


def simbridge(workload):
    import numpy as np

    import simbridge

    if workload.startswith("sim-"):
        name = workload.removeprefix("sim-")
        game = "plain_pong:plain_pong" if name == "plain-pong" else name
        settings = {"period": 1} if name == "breakout" else {}  # a decision and an observation at every tick
        worlds = simbridge.Worlds(simbridge.load_game(game), SIM_WORLDS, settings=settings, threads=1)
        port = worlds.port()
        actions = np.random.randint(port.action_mapper.spec.choices, size=(256, *port.actions.shape)).astype(np.float32)
        return rate(lambda: len([worlds.step(row) for row in actions]) * SIM_WORLDS)

    if workload in OFF_POLICY:
        game, _, worlds = OFF_POLICY[workload]
        own = {"batch_size": REPLAY_BATCH, "learning_starts": REPLAY_BATCH, "updates_per_tick": 1}
        config = {"algo": workload, "num_envs": worlds, workload: own}
    else:
        game, config = "gym:CartPole-v1" if workload == "imported" else "cartpole", ppo_settings(workload)
    with tempfile.TemporaryDirectory() as folder:
        return simbridge.train(
            game, seconds=3, config=config | NO_EVALUATION, out=folder, progress=False
        ).steps_per_second


def sb3(workload):
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env

    torch.set_num_threads(2 if workload == "ppo-wide" else 1)
    if workload in OFF_POLICY:
        _, name, worlds = OFF_POLICY[workload]
        options = {
            "batch_size": REPLAY_BATCH,
            "learning_starts": REPLAY_BATCH,
            "train_freq": 1,
            "policy_kwargs": {"net_arch": [64, 64]},
        }
        model, chunk = (
            getattr(stable_baselines3, workload.upper())("MlpPolicy", make_vec_env(name, worlds), **options),
            200 * worlds,
        )
    else:
        work = PPO[workload]
        env, chunk = make_vec_env("CartPole-v1", work.worlds), work.worlds * work.n_steps
        model = stable_baselines3.PPO(
            "MlpPolicy", env, n_steps=work.n_steps, batch_size=work.batch_size, n_epochs=work.n_epochs
        )
    return rate(lambda: model.learn(chunk, reset_num_timesteps=False) and chunk)


def jax(workload):
    import jax
    import rejax

    if workload in OFF_POLICY:
        _, name, worlds = OFF_POLICY[workload]
        kind, steps = getattr(rejax, workload.upper()), 65_536 if workload == "dqn" else 4096
        # A small buffer is its best case: at its default size it is four times slower.
        options = {
            "env": name,
            "num_envs": worlds,
            "batch_size": REPLAY_BATCH,
            "fill_buffer": REPLAY_BATCH,
            "buffer_size": 4096,
        }
        options |= {"agent_kwargs": {"activation": "relu"}} if workload == "dqn" else {}
    else:
        work, kind, steps = PPO[workload], rejax.PPO, 327_680
        options = {
            "env": "CartPole-v1", "num_envs": work.worlds, "num_steps": work.n_steps, "num_epochs": work.n_epochs,
            "num_minibatches": work.worlds * work.n_steps // work.batch_size, "agent_kwargs": {"activation": "tanh"},
        }  # fmt: skip
    algorithm = kind.create(total_timesteps=steps, eval_freq=steps, skip_initial_evaluation=True, **options)
    train = jax.jit(algorithm.replace(eval_callback=lambda *_: ()).train)
    return rate(lambda: jax.block_until_ready(train(jax.random.PRNGKey(0))) and steps)


def rltools(_):
    import gymnasium
    from rltools import SAC

    def pendulum():
        return gymnasium.wrappers.RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1)

    sizes = {"ACTOR_BATCH_SIZE": REPLAY_BATCH, "CRITIC_BATCH_SIZE": REPLAY_BATCH, "STEP_LIMIT": 1_000_000}
    state = SAC(pendulum, enable_evaluation=False, **sizes).State(0)
    return rate(lambda: len([state.step() for _ in range(300)]))


def puffer(workload):
    import numpy as np

    if workload.startswith("sim-"):
        name = workload.rpartition("-")[2]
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
