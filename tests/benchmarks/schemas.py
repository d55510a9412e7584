"""Has a real model answer seeded schemas, and `jsonschema` judge every answer that is finished.

Free requests run among them, and must give the text that they give alone.
"""

import argparse
import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jsonschema
from support.clients import openai_client
from support.cluster import Server, split_flags
from support.random_schemas import random_schema


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plimsoll", type=Path)
    parser.add_argument("--model", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--schemas", type=int, default=300)
    parser.add_argument("--stages", default="1,1")
    arguments, flags = parser.parse_known_args()
    flags += [*split_flags(arguments.stages), "--context", "1024"]
    with Server(arguments.plimsoll, arguments.model, *flags) as server:
        client = openai_client(server.await_ready())

        def ask(question: str, **fields: Any) -> Any:
            messages = [{"role": "user", "content": question}]
            return client.chat.completions.create(model="", messages=messages, **fields).choices[0]

        def free_text() -> Any:
            return ask("Why is the sky blue?", temperature=0, max_tokens=40).message.content

        def judge(seed: int) -> str:
            schema = random_schema(seed)
            wanted = {"type": "json_schema", "json_schema": {"name": "record", "schema": schema}}
            answer = ask(
                "Make up a short JSON record.", response_format=wanted, seed=seed, max_tokens=400
            )
            if answer.finish_reason != "stop":
                return "unfinished"
            checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
            validator = jsonschema.Draft202012Validator(schema, format_checker=checker)
            if validator.is_valid(json.loads(answer.message.content)):
                return "valid"
            print(f"seed {seed}: {answer.message.content}")
            return "INVALID"

        alone = free_text()

        def judge_free(_seed: int) -> str:
            return "free and unchanged" if free_text() == alone else "free and CHANGED"

        with ThreadPoolExecutor(32) as pool:
            verdicts = [
                pool.submit(work, seed)
                for seed in range(arguments.schemas)
                for work in ([judge, judge_free] if seed % 15 == 0 else [judge])
            ]
            counts = Counter(verdict.result() for verdict in verdicts)
    print(dict(counts))
    return 1 if counts["INVALID"] or counts["free and CHANGED"] else 0


if __name__ == "__main__":
    sys.exit(main())
