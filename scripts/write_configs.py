"""Copy the model from configs/inference.json into train.json and metadata.json: python scripts/write_configs.py

MONAI Label reads each config whole, so the two must repeat it. A test fails while they are out of date.
"""

import json
from typing import Any

from monai_lesionseg.workflows.bundles import metadata_of
from monai_lesionseg.workflows.configs import ROOT, Bundle, needed_by

WIDTH = 120


def current_configs() -> dict[str, Any]:
    root = Bundle(ROOT)
    model, training = needed_by(root.config(), ["model"]), root.config("train.json")
    return {
        "train.json": model | {key: value for key, value in training.items() if key not in model},
        "metadata.json": metadata_of(root.config(), root.config("metadata.json")),
    }


def formatted(value: Any, indent: int = 0, taken: int = 0) -> str:
    """JSON in which whatever fits on its line stays on it."""
    if not isinstance(value, dict | list) or indent + taken + len(json.dumps(value)) < WIDTH:
        return json.dumps(value)
    parts = (
        [(f"{json.dumps(k)}: ", v) for k, v in value.items()] if isinstance(value, dict) else [("", v) for v in value]
    )
    lines = ",\n".join(" " * (indent + 2) + key + formatted(part, indent + 2, len(key)) for key, part in parts)
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{lines}\n{' ' * indent}{closing}"


if __name__ == "__main__":
    for name, config in current_configs().items():
        (ROOT / "configs" / name).write_text(formatted(config) + "\n", encoding="utf-8")
