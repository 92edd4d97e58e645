"""What the name of a segment, or of a region's file, means."""

import re
from collections.abc import Mapping

CHEST_NAMES = {1: "left lung", 2: "right lung", 3: "infection"}
LUNG_NAMES = {1: "lung"}
LOBE_NAMES = {
    1: "left upper lobe",
    2: "left lower lobe",
    3: "right upper lobe",
    4: "right middle lobe",
    5: "right lower lobe",
}

LOBE_INITIALS = {value: "".join(word[0] for word in name.split()).upper() for value, name in LOBE_NAMES.items()}
"""Such as LUL for the left upper lobe."""

_SYNONYMS = {
    **dict.fromkeys(("l", "lt"), "left"),
    **dict.fromkeys(("r", "rt"), "right"),
    **dict.fromkeys(("covid", "covid19", "pneumonia", "lesion", "opacity", "opacities", "infiltrate"), "infection"),
    **dict.fromkeys(("infections", "infected", "lesions", "infiltrates"), "infection"),
    **{initials.lower(): LOBE_NAMES[value] for value, initials in LOBE_INITIALS.items()},
    "lungs": "lung",
    "superior": "upper",
    "inferior": "lower",
    "ggo": "ground glass",
    "groundglass": "ground glass",
    "consolidations": "consolidation",
}
_FILLERS = {"of", "the", "mask", "seg", "segmentation", "label", "both", "whole", "healthy", "normal", "aerated"}
_PLACES = {"lung", "lobe", "left", "right", "upper", "middle", "lower"}
_FINDINGS = {"infection", "ground", "glass", "consolidation"}
# How the names of other structures begin, as TotalSegmentator and 3D Slicer's lung tools write them.
_ELSEWHERE = re.compile(
    r"\b(adrenal|airway|aort|arter|atri|autochthon|background|bladder|body|bone|brachiocephalic|brain|breast|bronch"
    r"|carotid|cartilage|clavic|colon|coronar|duoden|effusion|esophag|face|fat|femur|gallbladder|glute|heart|hip"
    r"|humerus|iliac|iliopsoas|kidney|liver|muscle|myocard|oesophag|pancrea|pericard|pleura|portal|prostate|rib|sacrum"
    r"|scapula|skin|skull|small bowel|spin|spleen|sternum|stomach|thyroid|trachea|vein|vena|ventric|vertebra|vessel)"
)


def meanings(name: str) -> list[str]:
    """What a name stands for, then each region that contains it. The list is empty if it is no part of the lungs.

    >>> meanings("lung_upper_lobe_left")
    ['left upper lobe', 'left lung', 'lung']
    >>> meanings("GGO (right)")
    ['ground glass', 'infection', 'lung']
    """
    spelled_out = " ".join(_SYNONYMS.get(word, word) for word in plain(name).split())
    words = {word for word in spelled_out.split() if not word.isdecimal()} - _FILLERS
    if not words <= _PLACES | _FINDINGS:
        return []
    if findings := words & _FINDINGS:
        kinds = [kind for kind in ("ground glass", "consolidation") if set(kind.split()) <= findings]
        return [*kinds[: len(kinds) == 1], "infection", "lung"]
    if not words & {"lung", "lobe"}:
        return []
    sides = sorted(words & {"left", "right"}) or ["right"] * ("middle" in words)
    if len(sides) != 1:
        return ["lung"]
    lobes = [f"{sides[0]} {level} lobe" for level in ("upper", "middle", "lower") if level in words]
    return [*lobes[: len(lobes) == 1], f"{sides[0]} lung", "lung"]


def is_other_structure(name: str) -> bool:
    """Whether a name is that of something that is neither lung nor a finding in it, such as a rib."""
    return bool(_ELSEWHERE.search(plain(name)))


def value_for(name: str, names: Mapping[int, str]) -> int | None:
    """The value whose name is this one, or else the closest region that contains it."""
    values = {(meanings(own) or [plain(own)])[0]: value for value, own in reversed(list(names.items()))}
    values |= {plain(own): value for value, own in names.items()}
    return next((values[meaning] for meaning in (plain(name), *meanings(name)) if meaning in values), None)


def plain(name: str) -> str:
    """The words of a name in lower case, however they were joined."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
