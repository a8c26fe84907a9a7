"""Time hal beside ONNX Runtime, OpenVINO and PyTorch. A ratio above 1 means that hal is faster."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import measuring, report
from benchmarks.results import Setting
from benchmarks.timing import timeable
from hal.base.processors import thread_count


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=measuring.SUITES, default=measuring.SUITES)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--threads", nargs="+", type=int, help="by default all, and then one")
    parser.add_argument("--avx2", action="store_true", help="hide AVX-512 and VNNI from everyone")
    parser.add_argument("--work", nargs="+", default=(), help="networks, functions or operators")
    parser.add_argument("--batch", type=int, help="in place of each suite's large batch")
    parser.add_argument(
        "--fusing-peers",
        action="store_true",
        help="on a GPU, also time torch.compile and TorchScript, which are slow to start",
    )
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--folder", type=Path, default=Path("build/networks"), help="for exports")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write each result there")
    arguments = parser.parse_args()

    runs = []
    for spec in arguments.device:
        usual = [thread_count()] if timeable(spec).info.is_gpu else [thread_count(), 1]
        for threads in dict.fromkeys(arguments.threads or usual):
            setting = Setting(
                spec,
                threads,
                arguments.avx2,
                arguments.folder,
                arguments.work,
                arguments.batch,
                arguments.fusing_peers,
            )
            work = (
                setting,
                arguments.only,
                arguments.rounds,
                partial(report.save, arguments.json, runs),
            )
            # Every runtime reads its threads and the processor's features once, when it starts.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                runs.append(fresh.submit(measuring.measure, *work).result())
            report.print_tables(runs[-1])
    if failures := sum(len(run.failures) for run in runs):
        raise SystemExit(f"{failures} of the works failed")


if __name__ == "__main__":
    main()
