from tests.evaluation.runs import trained

__all__ = ["trained"]
