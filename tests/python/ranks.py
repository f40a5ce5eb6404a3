"""Real processes in a gloo group on loopback, started once to run many functions."""

import datetime
import multiprocessing
import os
import traceback

import torch
from torch import distributed as dist

_SECONDS = 120


def _serve(rank, size, store, connection):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=_SECONDS / 2)
    dist.init_process_group("gloo", f"file://{store}", timeout, size, rank)
    while True:
        function, arguments = connection.recv()
        torch.manual_seed(0)
        try:
            function(*arguments)
            connection.send(None)
        except BaseException:  # pytest's failures are not Exceptions
            connection.send(f"rank {rank}: {traceback.format_exc()}")


class Ranks:
    def __init__(self, size, folder):
        self.size, self._folder, self._starts = size, folder, 0
        self._processes, self._connections = [], []

    def _start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["torch._dynamo", "torch.distributed.fsdp", "pytest"])
        self._starts += 1
        store = self._folder / f"store{self._starts}"
        for rank in range(self.size):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(rank, self.size, store, theirs), daemon=True
            )
            process.start()
            theirs.close()
            self._processes.append(process)
            self._connections.append(ours)

    def run(self, function, *arguments):
        """Call a top-level function on every rank, and fail if it fails on any."""
        if not self._processes:
            self._start()
        for connection in self._connections:
            connection.send((function, arguments))
        failures = [
            each.recv() if each.poll(_SECONDS) else "a rank hangs" for each in self._connections
        ]
        if any(failures):
            self.stop()  # the ranks may be out of step
            raise AssertionError("\n".join(filter(None, failures)))

    def stop(self):
        for process in self._processes:
            process.kill()
            process.join()
        self._processes, self._connections = [], []
