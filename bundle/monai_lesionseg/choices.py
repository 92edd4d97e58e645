"""What ships. The command line reads this before anything heavy is imported."""

NETWORKS = ("msdcanet", "mslunet")
RUNTIMES = ("auto", "f32", "torch")

DEFAULT_TASK = "ct"
SHIPPED_TASKS = ("ct", "cxr", "breast", "polyp", "skin")
TASKS = (*SHIPPED_TASKS, "hand")

DEFAULT_NETWORKS = dict.fromkeys(TASKS, "msdcanet")
"""For each task with weights, the network that scored better on its validation split."""
