"""Bring the configs that earlier releases stored to today's form."""

from typing import Any

_TRANSFORMS = "monai_lesionseg.transforms."

_PLUMBING = {"network", "inferer", "evaluator", "stages", "measuring", "writer", "cohort", "measured", "results", "run"}
_PLUMBING |= {
    "amp",
    "bf16",
    "cpu_has_bf16",
    "workers",
    "partners",
    "nested",
    "input",
    "load_truth",
    "training_run",
    "train",
    "validate",
    "initialize",
    "training",
}
"""The ids that only wired the parts together. Today's take their place."""

_TRAINING_PLUMBING = {"amp", "bf16", "cpu_has_bf16", "workers", "training_run", "train", "validate", "initialize"}
"""Those that have changed since, with the batches moving to the network's device."""

_GONE = ("AdaptToAerationd", "CheckWeightsd", "LoadGivenMasksd")
_RENAMED: dict[str, tuple[str, dict[str, Any]]] = {
    "DropStrayLungd": ("DropSmallPartsd", {"min_share": 0.02}),
    "SmoothInfectiond": ("SmoothAcrossSlicesd", {"channels": [1], "sigma_mm": 3.0, "limit": 6.0, "bias": 0.5}),
    "FromWorkingGridd": ("FromWorkingGridd", {"regions": "@region_tree"}),
    "MeasureLabelsd": ("MeasureLabelsd", {"regions": "@region_tree"}),
}
"""By a transform's old name: its new one, and the arguments that used to be defaults."""


def migrate_config(config: dict[str, Any], today: dict[str, Any]) -> dict[str, Any]:
    """A bundle's config with its own model and settings in today's plumbing. A current config is left as it is."""
    if "nested" not in config and "cpu_has_bf16" in config:
        return today | {key: value for key, value in config.items() if key not in _TRAINING_PLUMBING}
    if "nested" not in config:
        return config
    migrated = today | {key: _migrate_steps(value) for key, value in config.items() if key not in _PLUMBING}
    migrated["follow_lungs"] = False
    names = list(config["regions"])
    migrated["within"] = dict(zip(names[1:], names, strict=False)) if config["nested"] else {}
    if steps := migrated.get("postprocessing", {}).get("transforms"):
        migrated["postprocessing"]["transforms"] = [step for step in steps if step != "@to_result"]
    return migrated


def _migrate_steps(value: Any) -> Any:
    if isinstance(value, list):
        return [_migrate_steps(part) for part in value if _transform_name(part) not in _GONE]
    if not isinstance(value, dict):
        return value
    name = _transform_name(value)
    if name == "CombineMembersd":
        return value["to_mask"]
    if name == "FinishResultd":
        return "@reply"
    if name in _RENAMED:
        renamed, defaults = _RENAMED[name]
        kept = {key: part for key, part in value.items() if key not in ("nested", "labels")}
        return defaults | kept | {"_target_": _TRANSFORMS + renamed}
    return {key: _migrate_steps(part) for key, part in value.items()}


def _transform_name(value: Any) -> str | None:
    return str(value.get("_target_")).removeprefix(_TRANSFORMS) if isinstance(value, dict) else None
