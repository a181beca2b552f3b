"""The whole trip through ZMQ, from three 640×480 JPEGs to actions, for one robot and for four.

python -m benchmarks.policy_trip TOP LEFT RIGHT [--checkpoint FOLDER] [--model-ms 15]

With no checkpoint, a stand-in with π0.5's views and chunk sleeps for the model's time. Each robot
is a process that asks three times a second, as one does that replans every ten ticks.
"""

import multiprocessing
import random
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing

import numpy as np

from benchmarks.footage import jpegs_of, parser_with_videos
from evorl.cli.checkpoint import checkpoint_source
from evorl.policy_server import protocol
from evorl.policy_server.client import Link, PolicyClient
from evorl.spec.tick import ChunkRequest
from evorl.spec.views import View
from tests.rigs import TASK, sim_rig
from tests.robot_runtime.bench import HOME

RIG, PERIOD_S = sim_rig().interface, 1 / 3


def serve(endpoints, checkpoint: str | None, model_ms: float) -> None:
    from evorl.policy.inference import Answer, Policy
    from evorl.policy.loading import load_policy
    from evorl.policy_server.server import PolicyServer

    class StandIn(Policy):
        id, interface, chunk_steps = "stand-in", RIG, 50
        views = dict.fromkeys(RIG.cameras, View.square(224, "bilinear"))

        def infer(self, query):
            time.sleep(model_ms / 1000)
            return Answer(np.tile(query.states[-1], (self.chunk_steps, 1)), "none")

    load = load_policy if checkpoint else lambda _: StandIn()
    server = PolicyServer("tcp://127.0.0.1:*", checkpoint_source(checkpoint or "."), load)
    endpoints.put(server.endpoint)
    server.serve(lambda: False)


def robot(endpoint: str, jpegs: dict, seconds: float) -> list[tuple]:
    rows = []
    with closing(Link(endpoint)) as link:
        client, sent, call = PolicyClient(link, RIG, TASK, 60), [], link.call
        link.call = lambda message, *rest: sent.append(message) or call(message, *rest)
        checkpoint = client.bind(None).checkpoint
        for number in range(round(seconds / PERIOD_S)):
            time.sleep(PERIOD_S * random.uniform(0.5, 1.5))
            request = ChunkRequest(
                number=number,
                epoch=0,
                checkpoint=checkpoint,
                delay_steps=2,
                state=HOME.tolist(),
                image_stamps_ns={it: number * 10 % len(jpegs[it]) for it in RIG.cameras},
                prefix=[HOME.tolist()] * 40,
            )
            start_s = time.perf_counter()
            client(request, lambda camera, stamp: jpegs[camera][stamp])
            trip_ms, figures = (time.perf_counter() - start_s) * 1000, client.figures
            size = len(protocol.encode(sent.pop()))
            rows.append((trip_ms, trip_ms - figures["inference_ms"], size))
    return rows


def main() -> None:
    parser = parser_with_videos(__doc__)
    parser.add_argument("--checkpoint")
    parser.add_argument("--model-ms", type=float, default=15)
    parser.add_argument("--seconds", type=float, default=40)
    arguments = parser.parse_args()
    jpegs, context = jpegs_of(arguments.videos), multiprocessing.get_context("spawn")
    endpoints, start_s = context.Queue(), time.perf_counter()
    serving = endpoints, arguments.checkpoint, arguments.model_ms
    context.Process(target=serve, args=serving, daemon=True).start()
    endpoint = endpoints.get(timeout=600)
    print(f"Serving after {time.perf_counter() - start_s:.1f} s.")
    for count in (1, 4):
        with ProcessPoolExecutor(count, context) as pool:
            robots = [pool.submit(robot, endpoint, jpegs, arguments.seconds) for _ in range(count)]
            rows = np.concatenate([it.result() for it in robots])
        (trip, over, *_), (trip_99, over_99, *_) = np.percentile(rows, [50, 99], axis=0)
        print(
            f"{count} robots, {len(rows)} chunks: trip p50 {trip:.1f} ms, p99 {trip_99:.1f} ms; "
            f"over the model's time p50 {over:.1f} ms, p99 {over_99:.1f} ms; "
            f"{rows[:, 2].mean() * 8e-6 / PERIOD_S:.1f} Mbit/s each"
        )


if __name__ == "__main__":
    main()
