from .._tasks._splits import load_splits as load_splits
