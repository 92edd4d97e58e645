"""Find, merge and open the bundle configs."""

import inspect
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from monai_lesionseg.choices import ALL_NETWORKS, DEFAULT_NETWORKS, DEFAULT_TASK, NETWORKS, SHIPPED_TASKS, TASKS
from monai_lesionseg.errors import InputError, reading, user_errors
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.io.weights import sha256_of

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE if (_PACKAGE / "configs").is_dir() else _PACKAGE.parents[1]
"""The root bundle: inside an installed package, or the checkout."""

MODEL_IDS = (
    "task",
    "subject",
    "modalities",
    "labels",
    "regions",
    "nested",
    "channels",
    "grid_size",
    "roi_size",
    "window",
    "flips",
    "network_def",
    "load_scan",
    "to_grid",
    "to_mask",
    "to_result",
    "augmentation",
    "crop_size",
    "loss",
)
"""The config ids that belong with a set of weights, and travel with them into a bundle."""


@dataclass(frozen=True)
class Bundle:
    """A folder with configs and weights, and the overlays that go on top of each config."""

    root: Path
    overlays: tuple[Path, ...] = ()

    @classmethod
    def choose(
        cls,
        task: str | None = None,
        network: str | None = None,
        bundle: PathLike | None = None,
        *,
        trained: bool = True,
    ) -> Bundle:
        """A user's own bundle, or else a shipped pair of task and network, whose weights are needed if ``trained``."""
        if bundle is not None:
            if task or network:
                raise InputError(f"{bundle}: a bundle brings its own task and network. Leave out --task and --network.")
            if not (Path(bundle) / "configs" / "inference.json").is_file():
                raise InputError(
                    f"{bundle}: it has no configs/inference.json. Training leaves a bundle in OUTPUT/bundle."
                )
            return cls(Path(bundle).absolute())
        for kind, name, names in (("task", task, TASKS), ("network", network, ALL_NETWORKS)):
            if name is not None and name not in names:
                raise InputError(f"{name!r}: there is no such {kind}. Choose from {', '.join(names)}.")
        task = task or DEFAULT_TASK
        if trained and task not in SHIPPED_TASKS:
            raise InputError(
                f"{task!r}: its data is private, so no weights ship. Train your own with "
                f"`lesionseg train --task {task}`, and give their --bundle."
            )
        if trained and network not in (None, *NETWORKS):
            raise InputError(f"{network!r}: no weights ship for it. Train it, and give the run's --bundle.")
        # The root configs are the first task with the first network, so those two have no overlay.
        overlays = f"configs/tasks/{task}.json", f"configs/networks/{network or DEFAULT_NETWORKS[task]}.json"
        return cls(ROOT, tuple(ROOT / name for name in overlays if (ROOT / name).exists()))

    def under(self, *names: str) -> Bundle:
        """The bundle under further overlays from the root's configs."""
        return replace(self, overlays=(*self.overlays, *(ROOT / "configs" / name for name in names)))

    def partners(self) -> list[dict[str, Any]]:
        """The config items of the task's other shipped networks, for an ensemble."""
        if self.root != ROOT:
            raise InputError(f"{self.root}: --ensemble joins the shipped networks, and this bundle is one network.")
        own = self.config("inference.json")
        others = (Bundle.choose(own["task"], name).open("inference.json") for name in NETWORKS)
        return [
            {
                "network": own["network"] | {"network": other["network_def"], "path": other["weights"]},
                "sha256": sha256_of(resolve(other, "weights")),
            }
            for other in others
            if other["weights"] != own["weights"]
        ]

    def config(self, *names: str) -> dict[str, Any]:
        """The named configs, merged in order, under the overlays."""
        with reading(self.root, "a bundle"):
            return ConfigParser.load_config_files([*(self.root / "configs" / name for name in names), *self.overlays])

    def open(self, *names: str, device: str = "auto", **overrides: Any) -> ConfigParser:
        """A parser for the named configs. An override of None changes nothing, and text is never run as code."""
        parser = ConfigParser(self.config(*names))
        overrides |= {"bundle_root": self.root, "device": None if device == "auto" else device}
        for key, value in overrides.items():
            if isinstance(value, str) and re.search("^[$@%]|[@%](#|::)", value):
                raise InputError(f"{value!r}: MONAI would read this {key} as an expression or a reference.")
            if value is not None:
                parser[key] = value
        return parser


def as_path(path: PathLike | None) -> Path | None:
    """A path for a config, which leaves a ``Path`` alone whatever its characters."""
    return None if path is None else Path(path)


def resolve(parser: ConfigParser, config_id: str) -> Any:
    """Make an item of a config, raising a user's error as itself."""
    with user_errors():
        return parser.get_parsed_content(config_id)


def announce(outcome: Any) -> None:
    """End a run under ``monai.bundle`` as the command line does: with the table, and exit code 1 if a case failed."""
    print(outcome)
    if not outcome.ok:
        raise SystemExit(1)


def running_config() -> dict[str, Any]:
    """The config, with all its overlays and overrides, that is instantiating the caller.

    MONAI gives a component no handle on its config, yet a run has to record it and pass it on to its bundle.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(parser := frame.f_locals.get("self"), ConfigParser):
            return {key: value for key, value in parser.get().items() if key != parser.meta_key}
        frame = frame.f_back
    raise RuntimeError("This component can only be made by a bundle config.")
