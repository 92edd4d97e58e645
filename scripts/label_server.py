"""A real MONAI Label server on this machine, for the checks and the benchmark."""

import contextlib
import email
import email.policy
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import requests

from monai_lesionseg.io.image import Image
from monai_lesionseg.io.readers import read_image

CHECKOUT = Path(__file__).resolve().parents[1]


class Server:
    def __init__(self, port: int, home: Path) -> None:
        self.url, self.home, self.models = f"http://127.0.0.1:{port}", home, home / "bundles"
        self.session = requests.Session()
        self.session.headers["Connection"] = "close"  # The server drops a connection after an error.
        self.session.trust_env = False  # No proxy stands between us and this machine.

    def ask(self, method: str, path: str, **options: Any) -> requests.Response:
        response = self.session.request(method, self.url + path, timeout=900, **options)
        response.raise_for_status()
        return response

    def infer(self, model: str, image: str) -> tuple[Image, dict[str, Any]]:
        response = self.ask("POST", f"/infer/{model}", params={"image": image, "output": "all"})
        header = f"Content-Type: {response.headers['Content-Type']}\r\n\r\n".encode()
        params, mask = list(email.message_from_bytes(header + response.content, policy=email.policy.HTTP).walk())[1:]
        path = self.home / Path(str(mask.get_filename())).name
        path.write_bytes(mask.get_content())
        return read_image(path, labels=True), json.loads(params.get_content())


@contextlib.contextmanager
def serving(home: Path, studies: Path, tasks: Sequence[str]) -> Iterator[Server]:
    """The documented command, with the usual environment but bundles of its own."""
    environment = Path(os.environ.get("LABEL_HOME", CHECKOUT / ".monai-label")).resolve() / "venv"
    environment.mkdir(parents=True, exist_ok=True)
    (home / "venv").symlink_to(environment)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(probe.getsockname()[1], home)
    variables = os.environ | {
        "LABEL_HOME": str(home),
        "TASKS": " ".join(tasks),
        "PORT": server.url.rpartition(":")[2],
        "LESIONSEG_CACHE": str(home / "cache"),
    }
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(
            [CHECKOUT / "scripts/monai-label", studies], env=variables, stdout=log, stderr=log, start_new_session=True
        )
        try:
            for _ in range(1800):
                with contextlib.suppress(requests.ConnectionError):
                    if process.poll() is not None or server.ask("GET", "/info/"):
                        break
                time.sleep(1)
            if process.poll() is not None:
                raise SystemExit("FAILED: the server did not start")
            yield server
        except BaseException:
            print((home / "server.log").read_text()[-6000:], file=sys.stderr)
            raise
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
