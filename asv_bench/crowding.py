"""Throughput with a worker on every core: default settings against one kernel thread each."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import mgbcore as mg
from asv_bench.benchmarks import workloads

SECONDS, ROUNDS = 1, 3
POOLS = {
    "threads": ThreadPoolExecutor,
    "processes": partial(ProcessPoolExecutor, mp_context=multiprocessing.get_context("fork")),
}


def calls_made(batch, is_limited):
    images = workloads.random_array((batch, 256, 256, 3), "u1")
    normalize, calls = mg.compile(workloads.normalize), 0
    with mg.num_threads(1) if is_limited else nullcontext():
        end = time.perf_counter() + SECONDS
        while time.perf_counter() < end:
            normalize(images)
            calls += 1
    return calls


def main():
    workers = mg.get_num_threads()
    print("| Workers | Images in a call | Share of the throughput |\n|---|---|---|")
    for name, pool_of in POOLS.items():
        for batch in (1, 8, 64):
            calls = {False: 0, True: 0}
            for is_limited in [False, True] * ROUNDS:
                with pool_of(workers) as pool:
                    counts = pool.map(calls_made, [batch] * workers, [is_limited] * workers)
                    calls[is_limited] += sum(counts)
            print(f"| {workers} {name} | {batch} | {calls[False] / calls[True]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
