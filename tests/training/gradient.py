"""Saves the gradient of some fixed samples, from however many processes it is launched in."""

import random
import sys

import torch
from tiny import settings

from sparring.records import Segment
from sparring.train.algorithm import Sample
from sparring.train.learner import Learner, start_accelerator


def samples(count=9):
    rng = random.Random(0)

    def segment(length):
        mask = [0, 1, *rng.choices((0, 1), k=length - 2)]
        return Segment(ids=rng.choices(range(256), k=length), mask=mask, logprobs=[-5.6 * each for each in mask])

    return [
        Sample(("solver", "injector")[n % 2], segment(rng.randint(21, 40)), rng.uniform(-1, 1)) for n in range(count)
    ]


if __name__ == "__main__":
    model, output, rank = sys.argv[1:]
    policy = {"lora_rank": int(rank), "adapter_per_role": rank != "0", "gradient_checkpointing": True}
    run = settings(model, policy=policy, update={"batch_tokens": 40, "loss_tokens": 10})
    learner = Learner(run, accelerator := start_accelerator(run), None)
    totals = learner.accumulate(samples())
    if accelerator.is_main_process:
        found = {name: each.grad for name, each in learner.policy.named_parameters() if each.requires_grad}
        torch.save({"processes": accelerator.num_processes, "tokens": totals["tokens"], "gradient": found}, output)
    accelerator.end_training()
