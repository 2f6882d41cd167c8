"""Runs tool loops of the `openai` and `anthropic` SDKs against Granite, in each API, streamed and not.

No token is scripted: the model must choose the tool and its argument, and then answer from the result.
This needs a Python with the packages in `tests/clients/requirements.txt`. Options go to `minke serve`.
"""

import itertools
import subprocess
import sys

from common import ROOT
from server import serving

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# The prompt has the date, so greedy answers are the same only on one day.
OPTIONS = ["--temp=0", "--max-tokens=100", "--ctx-size=2048", "--chat-template-date=2026-01-01"]


def main() -> None:
    failures = 0
    with serving("--model", GRANITE, *OPTIONS, *sys.argv[1:]) as server:
        for api, mode in itertools.product(["chat", "responses", "messages"], ["whole", "stream"]):
            print(f"{api}, {mode}:", flush=True)
            client = [sys.executable, str(ROOT / "tests/clients/sdks.py"), server.url, "granite", api, mode]
            failures += subprocess.run(client, check=False).returncode != 0
    print(f"{failures} of 6 loops failed")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
