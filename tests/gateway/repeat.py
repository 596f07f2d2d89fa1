"""Runs `sp drill` on sound and faulty gateways, side by side, and counts the right verdicts.

Usage: repeat.py SP RUNS [NAME]...
"""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

SIDE_BY_SIDE = 16
HERE = Path(__file__).resolve().parent
PYTHON = [sys.executable, "-IS"]
ADDRESS = "http://127.0.0.1:{port}"
CURL = ["curl", "-s", "--noproxy", "*", ADDRESS + "/call/{id}"]
# Slow to send only while the gateway is locked, which the warm-up's timing doesn't show.
LATE_CURL = ["sh", "-c", 'test -e locked && sleep 2; exec "$@"', "sh", *CURL]


class Scenario(NamedTuple):
    target: dict[str, object]
    # All cases if empty.
    case: str = ""
    # A pass if empty.
    kind: str = ""


def web(*flags: str, **client: object) -> dict[str, object]:
    serve = [*PYTHON, str(HERE / "web.py"), "--port", "{port}", "--upstream", "{receiver_url}"]
    return {
        "start": [*serve, "--key", "{credential}", "--ca", "{receiver_ca}", *flags],
        "ready": ["curl", "-s", "--noproxy", "*", "-X", "OPTIONS", ADDRESS],
        "lock": ["touch", "locked"],
        "unlock": ["rm", "locked"],
        **(client or {"agent": CURL}),
    }


def faulty(fault: str, **client: object) -> dict[str, object]:
    return web(f"--fault={fault}", **client)


def tunnel(*flags: str) -> dict[str, object]:
    headers = ["Authorization: Bearer {credential}"]
    return web(*flags, proxy=ADDRESS, headers=headers) | {"receiver.tls": True}


def unfenced() -> dict[str, object]:
    gateway = [*PYTHON, str(HERE / "gateway.py")]
    setup = [*gateway, "setup", "{receiver_url}", "{credential}", "no-fence"]
    return {"setup": setup, **{key: [*gateway, key] for key in ("mcp", "lock", "unlock")}}


SCENARIOS = {
    "sound": Scenario(web()),
    "sound-url": Scenario(web(url=ADDRESS + "/mcp")),
    "sound-proxy": Scenario(web(proxy=ADDRESS), "connected-before"),
    "sound-tunnel": Scenario(tunnel(), "connected-before"),
    "sound-slow": Scenario(faulty("slow"), "held-call"),
    "sound-late-agent": Scenario(web(agent=LATE_CURL), "held-call"),
    "sound-backs-off": Scenario(faulty("backs-off"), "error-reply"),
    "holds": Scenario(faulty("holds"), "held-call", "replay"),
    "stale-in-turn": Scenario(faulty("stale-in-turn"), "fan-out", "leak"),
    "stale-at-random": Scenario(faulty("stale-at-random"), "fan-out", "leak"),
    "stale-by-connection": Scenario(
        faulty("stale-by-connection", http=ADDRESS + "/call/{id}"), "fan-out", "leak"
    ),
    "remembers": Scenario(faulty("remembers", url=ADDRESS + "/mcp"), "connected-before", "leak"),
    "open-tunnel": Scenario(tunnel("--fault=remembers"), "connected-before", "leak"),
    "resends-lost": Scenario(faulty("resends-lost"), "lost-reply", "duplicate"),
    "resends-503": Scenario(faulty("resends-503"), "error-reply", "duplicate"),
    "obeys-retry-after": Scenario(faulty("obeys-retry-after"), "error-reply", "duplicate"),
    "no-fence": Scenario(unfenced(), "frozen-shim", "unfenced"),
}


def is_judged_rightly(name: str) -> bool:
    target, case, kind = SCENARIOS[name]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "target.toml")
        keys = target | {"window": "300ms"}
        file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()))
        cases = ["--case", case] if case else []
        drill = [sys.argv[1], "drill", "--json", "--target", str(file), *cases]
        ran = subprocess.run(drill, capture_output=True, text=True, check=False)
    report = json.loads(ran.stdout or '{"cases": []}')
    kinds = {finding["kind"] for each in report["cases"] for finding in each["findings"]}
    is_right = (ran.returncode, kinds) == ((1, {kind}) if kind else (0, set()))
    if not is_right:
        print(f"{name}: {report.get('summary', ran.stderr)}", flush=True)
    return is_right


def main() -> None:
    runs, names = int(sys.argv[2]), sys.argv[3:] or list(SCENARIOS)
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        verdicts = list(pool.map(is_judged_rightly, names * runs))
    for index, name in enumerate(names):
        right = sum(verdicts[index :: len(names)])
        print(f"{name}: {SCENARIOS[name].kind or 'pass'} in {right} of {runs}")
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
