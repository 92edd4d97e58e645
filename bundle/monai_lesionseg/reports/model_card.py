"""The model card and licence of a bundle that a user trained."""

from collections.abc import Mapping
from typing import Any

TRAINED_LICENCE = """\
The configs are under the Apache License 2.0: https://www.apache.org/licenses/LICENSE-2.0

The weights carry the terms of the data that they were trained on and, if they were fine-tuned, those of the
weights that they started from. Of lesionseg's weights, those for CT and polyps, and MS-DCANet's for X-rays, are not
for commercial use. Nor is models/likeness.npz, if the bundle has one; without it, no picture is refused for its looks.
"""


def trained_card(record: Mapping[str, Any]) -> str:
    """A card from a run's record. It counts the cases and names none, since a bundle is meant to be shared."""
    config, start = record["config"], record["initial_weights_sha256"]
    facts = {
        "Network": config["network_def"]["_target_"],
        "Labels": ", ".join(f"{value} {name}" for value, name in config["labels"].items()),
        "Started from": f"the weights with SHA-256 `{start}`" if start else "random weights",
        "Cases": f"{len(record['train'])} for training, {len(record['val'])} for validation",
        "Epochs": record["epochs"],
        "Weights": f"those of epoch {record['kept_epoch']}, {record['kept_as']}",
        "Seed": config["seed"],
        "Versions": ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
        **{name: f"{value:.4g}" for name, value in record["metrics"].items()},
    }
    rows = "".join(f"| {name} | {value} |\n" for name, value in facts.items())
    plan = "\n".join(record["plan"])
    return (
        "# A bundle trained with lesionseg\n\n"
        "For research use only. Run it with `lesionseg predict SCAN --bundle THIS_FOLDER --output DIR`.\n\n"
        f"```\n{plan}\n```\n\n| Fact | Value |\n|---|---|\n{rows}\n"
        "Nothing is known of how it does on images unlike its training data. Before sharing it, add that data's "
        "source, credit and terms.\n"
    )
