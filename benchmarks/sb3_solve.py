"""Trains SB3's PPO, with settings tuned for CartPole, until it scores 475. Prints the time spent scoring, and that."""

import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

torch.set_num_threads(1)
settings = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8, "learning_rate": 1e-3}
model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=int(sys.argv[1]), **settings)
scoring = score = 0.0
while score < 475 and model.num_timesteps < 200_000:
    model.learn(2048, reset_num_timesteps=False)
    began = time.perf_counter()
    score, _ = evaluate_policy(model, make_vec_env("CartPole-v1", 20, seed=10_000), 20)
    scoring += time.perf_counter() - began
print(scoring, score)
