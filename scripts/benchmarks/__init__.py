"""The parts of benchmark.py. Each takes the inputs and a number of repeats, and gives the rows of a table."""
