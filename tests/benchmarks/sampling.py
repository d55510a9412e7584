"""How many easy questions a model answers rightly under Plimsoll's and llama.cpp's defaults.

    PYTHONPATH=tests sampling.py build/plimsoll PATH/TO/llama-server model.gguf

Each line of easy_questions.tsv is a question and a pattern; an answer is right if its first tokens
hold the pattern as a word. The questions and their answers are model-labelled.
"""

import argparse
import http.client
import json
import re
import statistics
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from support.cluster import API_KEY, PATIENCE_S, Process, Server

QUESTIONS = Path(__file__).with_name("easy_questions.tsv")
ANSWER_TOKENS = 32
STREAMS = 8


def is_right(address: str, line: str, settings: Mapping[str, float]) -> bool:
    question, pattern = line.split("\t")
    body = {"messages": [{"role": "user", "content": question}], "max_tokens": ANSWER_TOKENS}
    headers = {"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"}
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE_S)) as connection:
        connection.request(
            "POST", "/v1/chat/completions", json.dumps({**body, **settings}), headers
        )
        answer = json.load(connection.getresponse())["choices"][0]["message"]["content"]
    return re.search(rf"\b({pattern})\b", answer, re.IGNORECASE) is not None


def report(name: str, address: str, rounds: int, **settings: float) -> None:
    lines = QUESTIONS.read_text().splitlines()
    scores = []
    with ThreadPoolExecutor(STREAMS) as pool:
        for first_seed in range(0, rounds * len(lines), len(lines)):
            answers = [
                pool.submit(is_right, address, line, settings | {"seed": first_seed + i})
                for i, line in enumerate(lines)
            ]
            scores.append(sum(answer.result() for answer in answers))
    print(f"{name:40} {statistics.fmean(scores):4.1f} of {len(lines)}  {scores}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for path in ("plimsoll", "peer", "model"):
        parser.add_argument(path, type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    flags = ["--context", 256, "--concurrency", STREAMS, "--threads", args.threads]
    with Server(args.plimsoll, args.model, "--devices", "cpu", *flags) as server:
        server.await_ready()
        report("Plimsoll, temperature 1 and no cut-off", server.http, args.rounds, temperature=1)
        report("Plimsoll's defaults", server.http, args.rounds)
    flags = ["-c", 256 * STREAMS, "-np", STREAMS, "-t", args.threads, "-ngl", 0]
    with Process(args.peer, "-m", args.model, "--host", "127.0.0.1", "--port", 0, *flags) as peer:
        address = peer.await_log(r"listening on http://(\S+)\n")[1]
        report("llama.cpp's defaults", address, args.rounds)


if __name__ == "__main__":
    main()
