"""What ships. The command line reads this before anything heavy is imported."""

NETWORKS = ("msdcanet", "mslunet")
ALL_NETWORKS = (*NETWORKS, "msdcanet_paper", "mslunet_paper", "plain_unet", "unet", "unetpp", "attention_unet")
"""Those that can be trained. Only the first two have shipped weights."""

RECIPES = NETWORKS
RUNTIMES = ("auto", "f32", "torch")

DEFAULT_TASK = "ct"
SHIPPED_TASKS = ("ct", "cxr", "breast", "polyp", "skin")
TASKS = (*SHIPPED_TASKS, "hand")

DEFAULT_NETWORKS = dict.fromkeys(TASKS, "msdcanet") | dict.fromkeys(("breast", "polyp", "skin"), "mslunet")
"""For each task with weights, the network that was chosen without its test split. docs/results.md says how."""
