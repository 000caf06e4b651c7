import pytest


@pytest.fixture(scope="session")
def tiny_m1(songs):
    """Flags for a run that compiles in seconds. Batch norm makes it the hardest case for devices and resumes."""
    size = "--model.depth 2 --model.width 8 --model.segment 256 --model.rate 8000 --model.norm batch"
    training = "--optimizer adam --learning-rate 3e-3 --epoch-steps 20 --valid-examples 16"
    return [*f"--model m1 --preset small {size} {training}".split(), "--data", str(songs)]
