"""``python -m monai_lesionseg``, which is also how ``torchrun`` starts the command line."""

from monai_lesionseg.cli import run

if __name__ == "__main__":
    run()
