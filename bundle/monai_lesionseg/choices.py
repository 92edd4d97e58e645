"""What ships. The command line reads this before anything heavy is imported."""

TASKS = ("ct",)
NETWORKS = ("msdcanet", "mslunet")
DEFAULT_NETWORK = "msdcanet"
RUNTIMES = ("auto", "f32", "torch")
