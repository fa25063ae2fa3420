from tests.evaluation.runs import run, trained

__all__ = ["run", "trained"]
