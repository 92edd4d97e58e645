"""Find, merge and open a bundle's configs."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ReferenceResolver
from monai.bundle.utils import merge_kv

import monai_lesionseg.networks  # noqa: F401  (This lets MONAI find the networks by their bare names.)
from monai_lesionseg.choices import ALL_NETWORKS, DEFAULT_NETWORKS, DEFAULT_TASK, NETWORKS, SHIPPED_TASKS, TASKS
from monai_lesionseg.errors import InputError, reading, user_errors
from monai_lesionseg.io.files import PathLike
from monai_lesionseg.root import ROOT
from monai_lesionseg.workflows.migration import migrate_config

type Config = dict[str, Any]

CIRCUMSTANCES = ("bundle_root", "weights", "device", "runtime", "cache_gb", "dataset_dir", "output_dir")
"""The ids that say where and on what a config runs, and not what it computes."""


@dataclass(frozen=True)
class Bundle:
    """A folder with configs and weights, and the overlays that go on top of each config."""

    root: Path
    overlays: tuple[Path | Config, ...] = ()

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

    def under(self, *overlays: PathLike | Config) -> Bundle:
        """The bundle under further overlays. A relative path is one of the root's configs."""
        further = (own if isinstance(own, dict) else ROOT / "configs" / own for own in overlays)
        return replace(self, overlays=(*self.overlays, *further))

    def config(self, name: str = "inference.json") -> Config:
        """One of the bundle's configs, in today's form, under the overlays."""
        with reading(self.root, "a bundle"):
            own, today = (ConfigParser.load_config_file(root / "configs" / name) for root in (self.root, ROOT))
        parser = ConfigParser(migrate_config(own, today))
        for overlay in self.overlays:
            with reading(overlay, "an overlay of the config"):
                content = overlay if isinstance(overlay, dict) else ConfigParser.load_config_file(overlay)
                for key, value in copy.deepcopy(content).items():
                    merge_kv(parser, key, value)
        return parser.get()

    def open(self, name: str = "inference.json", *, device: str = "auto", **overrides: Any) -> ConfigParser:
        """A parser for one of the configs. An override of None changes nothing, and text is never run as code."""
        parser = ConfigParser(self.config(name))
        overrides |= {"bundle_root": self.root, "device": None if device == "auto" else device}
        for key, value in overrides.items():
            if isinstance(value, str) and re.search("^[$@%]|[@%](#|::)", value):
                raise InputError(f"{value!r}: MONAI would read this {key} as an expression or a reference.")
            if value is not None:
                parser[key] = value
        return parser


def resolve(parser: ConfigParser, config_id: str) -> Any:
    """Make an item of a config, raising a user's error as itself."""
    with user_errors():
        return parser.get_parsed_content(config_id)


def needed_by(config: Mapping[str, Any], ids: Iterable[str]) -> Config:
    """A copy of these ids of a config and of all that they refer to, directly or not, but for its circumstances."""
    needed: set[str] = set()
    waiting = {"imports", *ids}
    while waiting := (waiting & config.keys()) - {*needed, *CIRCUMSTANCES}:
        needed |= waiting
        references = [ref for key in waiting for ref in ReferenceResolver.find_refs_in_config(config[key], key)]
        waiting = {ReferenceResolver.split_id(ref)[0] for ref in references}
    return {key: copy.deepcopy(value) for key, value in config.items() if key in needed}


def under_changes(overlay: Config, asked: Config, default: Config) -> Config:
    """An overlay, as if it had come before the overlays and overrides that turned ``default`` into ``asked``."""
    return {key: _rebased(key, asked.get(key, ...), default.get(key, ...), part) for key, part in overlay.items()}


def _rebased(key: str, own: Any, old: Any, new: Any) -> Any:
    """``new``, with the changes that turned ``old`` into ``own``. An ellipsis stands for a part that is missing."""
    if own == old:
        return new
    if all(isinstance(part, dict) for part in (own, old, new)) and own.get("_target_") == old.get("_target_"):
        parts = under_changes(new | {name: ... for name in own if name not in new}, own, old)
        return {name: part for name, part in parts.items() if part is not ...}
    if key == "transforms" and all(isinstance(part, list) for part in (own, old, new)):
        if own[: len(old)] == old:
            added = own[len(old) :]
            return new if new[-len(added) :] == added else new + added
        if len(own) == len(old) and own[len(new) :] == old[len(new) :]:
            return [*(_rebased("", *steps) for steps in zip(own, old, new, strict=False)), *new[len(own) :]]
    return own


def announce(outcome: Any) -> None:
    """End a run under ``monai.bundle`` as the command line does: with the table, and exit code 1 if a case failed."""
    print(outcome)
    if not outcome.ok:
        raise SystemExit(1)
