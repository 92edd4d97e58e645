"""Python runs this as it starts, in the processes that ``builders.quick_start`` sets up."""

import gc
import sys

# MONAI imports transformers wherever it finds it. A plain install has none, since only a teacher needs it.
sys.modules["transformers"] = None
gc.set_threshold(100_000)  # Importing torch makes a great many objects, and next to no garbage.
